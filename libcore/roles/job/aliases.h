// Today's Paddle spellings of the strategy's fields.
#pragma once

#include <string>

#include "config/value.h"

namespace flotilla::roles {

// Gives the fields of one file or assignment their 2020 names. Each keeps its place and its key as
// written, for messages. Throws InputError if two spellings of a field disagree.
void translate_aliases(config::Value& job);

// A Markdown table of them.
std::string alias_reference();

}  // namespace flotilla::roles
