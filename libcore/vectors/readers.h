// The reader of each format.
#pragma once

#include "input/files.h"
#include "vectors/vectors.h"

namespace flotilla::vectors {

struct Reading {
  const input::FileInfo& file;
  const Keying& keying;
  size_t width;
  const input::Patience& patience;
  const Visit& visit;
};

// text.cc
void read_word2vec(const Reading& reading);
// Whether a line is one of the tables that Paddle saved up to 2.2.
bool is_old_paddle(std::string_view line);
// Whether the table's first weight is the first of a vector. Unset if no row of the file tells.
std::optional<bool> joins_paddle_weights(const Reading& reading);
void read_paddle(const Reading& reading, std::optional<bool> joins);

// arrays.cc
void read_parquet(const Reading& reading);
void read_npy(const Reading& reading, const std::string& keys);

std::string wrong_width(size_t found, size_t wanted);

}  // namespace flotilla::vectors
