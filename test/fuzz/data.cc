// A data file. The bits of the first byte choose the options.
#include "data/dataset.h"
#include "targets.h"

namespace flotilla::fuzz {
namespace {

std::vector<std::string> data_seeds() {
  return {std::string(1, '\0') + "y,x,c\n1,2.5,red\n0,,\n",
          "\x01"
          "1\t-3e2\tred\r\n0\tNA\t5\" disk\r\n",
          "\x06\xEF\xBB\xBF# note\n C ;y;x\n\"a;\"\"b\"\"\nc\";1;7\n\n", "\x08y x c\na 1 red\n"};
}

data::DataOptions options_of(uint8_t bits) {
  data::DataOptions options;
  options.label.column = "y";
  options.dense.emplace_back("x");
  options.sparse.emplace_back("c");
  options.missing = {"NA"};
  if ((bits & 1) != 0) options.columns.assign({"y", "x", "c"});
  if ((bits & 2) != 0) options.comment = "#";
  if ((bits & 4) != 0) options.quotes = true;
  if ((bits & 8) != 0)
    options.label = {
        .column = "y", .classes = {"a", "b"}, .kind = data::LabelOptions::Kind::kClass};
  if ((bits & 16) != 0) options.quotes = false;
  if ((bits & 32) != 0) options.separator = "|";
  if ((bits & 64) != 0) options.id = "c";
  return options;
}

// Reading in order, counting, and seeking to a row must all agree.
void run_data(std::string_view input) {
  if (input.empty()) return;
  const data::DataOptions options = options_of(static_cast<uint8_t>(input[0]));
  data::DataFile file{file_with(input.substr(1)), input.size() - 1};
  Pulse pulse;
  data::count_rows(file, options, pulse);
  const auto reader = data::open_reader(file.path, options, data::Labels::kRequired);
  data::Examples rows(options);
  std::optional<uint64_t> last_good;
  uint64_t count = 0;
  for (; reader->next(); ++count) {
    try {
      reader->parse(rows);
      last_good = count;
    } catch (const data::BadRow&) {
      continue;
    }
  }
  invariant(count == file.rows);
  if (!last_good) return;
  const data::Dataset dataset({file});
  data::Examples again(options);
  data::Dataset::Cursor(dataset, options).read(*last_good, again);
  invariant(again.ids[0] == rows.ids[rows.size - 1] && again.dense[0] == rows.dense[rows.size - 1]);
}

}  // namespace

Target data_target() {
  return {data_seeds, run_data};
}

}  // namespace flotilla::fuzz
