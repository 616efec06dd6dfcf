// The `parameters` section of a job: a list of overrides for some of the model's parameters.
#pragma once

#include <string>
#include <vector>

#include "config/value.h"
#include "optim/optimizer.h"
#include "tensor/layout.h"
#include "vectors/vectors.h"

namespace flotilla::roles {

// A sparse parameter whose first rows come from a file.
struct Pretrained {
  size_t parameter = 0;
  vectors::Source source;
};

// Applies the rules in order. Sets the initializers in `layout`, and returns each parameter's
// optimizer. A rule that selects nothing, or sets nothing, throws InputError.
std::vector<optim::Optimizer> apply_rules(const config::Value& rules,
                                          const optim::Optimizer& standard, Layout& layout);

// Those of rules that have been applied. It makes their paths absolute, for other nodes.
std::vector<Pretrained> settle_pretrained(config::Value& rules, const Layout& layout);

// "{type: uniform, scale: 0.01}"
std::string describe(Initializer initializer);
std::string describe(Home home);

// The rules with only what affects the model.
config::Value without_homes(const config::Value& rules);

// The Markdown reference of a rule's keys.
std::string rule_reference();

}  // namespace flotilla::roles
