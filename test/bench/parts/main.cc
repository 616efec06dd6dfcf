// Measures one part, and prints its figures as JSON.
#include <fmt/format.h>
#include <unistd.h>

#include <vector>

#include "base/error.h"
#include "parts.h"

namespace flotilla::bench {
namespace {

constexpr unsigned kPatienceSeconds = 300;

Figures measure(const std::vector<std::string>& words) {
  const auto is = [&](const char* part, size_t arguments) {
    return words.size() == arguments + 1 && words[0] == part;
  };
  if (is("products", 0)) return products();
  if (is("gather", 0)) return gather();
  if (is("stream", 0)) return stream();
  if (is("echo", 0)) return echo();
  if (is("sparse", 1)) return sparse(std::stoul(words[1]));
  if (is("dense", 0)) return dense();
  if (is("growth", 1)) return growth(std::stoul(words[1]));
  if (is("checkpoint", 2)) return save_and_load(std::stoul(words[1]), words[2]);
  if (is("allreduce", 0)) return allreduce();
  if (is("text", 2)) return text(words[1], words[2]);
  throw Error(
      "name one of: products, gather, stream, echo, sparse ROWS, dense, growth ROWS, allreduce, "
      "checkpoint ROWS FOLDER, text JOB LOG");
}

}  // namespace
}  // namespace flotilla::bench

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  ::alarm(flotilla::bench::kPatienceSeconds);
  try {
    std::vector<std::string> fields;
    for (const auto& [name, value] : flotilla::bench::measure({argv + 1, argv + argc})) {
      fields.push_back(fmt::format(R"("{}": {:.6g})", name, value));
    }
    fmt::print("{{{}}}\n", fmt::join(fields, ", "));
  } catch (const std::exception& error) {
    fmt::print(stderr, "bench_parts: {}\n", error.what());
    return 1;
  }
}
