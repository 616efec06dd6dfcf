// A data file in any format but Arrow's. The bits of the first byte choose the options.
#include "config/yaml.h"
#include "data/dataset.h"
#include "targets.h"

namespace flotilla::fuzz {
namespace {

using namespace std::string_literals;

std::vector<std::string> data_seeds() {
  return {
      "\0y,x,c\n1,2.5,red\n0,,\n"s,
      "\0011\t-3e2\tred\r\n0\tNA\t5\" disk\r\n",
      "\x06\xEF\xBB\xBF# note\n C ;y;x\n\"a;\"\"b\"\"\nc\";1;7,5\n\n",
      "\x08y x c\na 1 red\n",
      "\x40title\ny,x,c\n1,2024-01-31T08:30:00+01,a:2|b\xE9\n",
      "\0\xFF\xFEy\0,\0x\0,\0c\0\n\0001\0,\0002\0,\0a\0"s,
      "\0{\"y\":1,\"x\":2e3,\"c\":[\"a\",[7],{\"b\":0.5}],\"o\":{\"p\":null}}\n"s,
      "\0y:1 x:2 c:7 c:8\n"s,
      "\0011 1 1 0.5 2 7 8\n",
      "\x80-1 qid:3 1:0.5 7:1 # note\n",
      "\2001 1:3:0.5 2:7:1\n",
      "\x01\0\0\x08\x02\0\0\0\x01\0\0\0\x03\x01\x02\x03"s,
      "\x01\x93NUMPY\x01\0\x36\0{'descr':'<f2','fortran_order':True,'shape':(1,3),}  \n\0\0\0\x3C\0\x40"s,
      "\x01\x1F\x8B\x08\0\0\0\0\0\0\x03\x33\xD4\x31\xD2\x49\xE4\x02\0\xF8\x8B\x93\x8D\x06\0\0\0"s,
      "\x01\x28\xB5\x2F\xFD\x20\x06\x31\0\0001,2,a\n"s};
}

std::shared_ptr<data::Recipe> recipe_of(uint8_t bits) {
  const std::array<const char*, 8> changes{"columns: [y, x, c]",
                                           "comment: '#'",
                                           "quotes: true",
                                           "label: {column: y, classes: [a, b]}",
                                           "quotes: false",
                                           "separator: '|'",
                                           "features: {x: {time: hour}, c: {separator: '|', "
                                           "weight_separator: ':', pooling: mean, length: 3}}",
                                           "{label: {column: label}, columns: null, features: {x: "
                                           "{column: '1'}, c: {column: features}}}"};
  config::Value source =
      config::parse_yaml("{label: {column: y}, dense: x, sparse: c, missing: '?'}", "");
  for (size_t bit = 0; bit < changes.size(); ++bit) {
    if ((bits >> bit & 1) != 0) config::merge(source, config::parse_yaml(changes[bit], ""));
  }
  data::DataOptions options;
  config::Section section;
  options.declare(section);
  section.read(source);
  options.resolve(source);
  options.tasks[0].kind =
      (bits & 8) != 0 ? data::LabelOptions::Kind::kClass : data::LabelOptions::Kind::kBinary;
  auto recipe =
      std::make_shared<data::Recipe>(options, data::Purpose{.tags = {{options.tasks[0].column}}});
  recipe->query.is_surveyed = true;  // Or it would log.
  return recipe;
}

// Reading in order, counting, and seeking to a row must all agree.
void run_data(std::string_view input) {
  static std::array<std::shared_ptr<data::Recipe>, 256> recipes;
  if (input.empty()) return;
  std::shared_ptr<data::Recipe>& recipe = recipes[static_cast<uint8_t>(input[0])];
  if (!recipe) recipe = recipe_of(static_cast<uint8_t>(input[0]));
  Pulse pulse;
  const data::Patience patience{pulse};
  data::DataFile file{input::find_files({file_with(input.substr(1))}, "", {}, patience)[0]};
  file.extent = data::count_rows(*recipe, file, 0, patience);
  data::Reader reader(*recipe, file, 0, patience);
  data::Examples rows(*recipe);
  std::optional<uint64_t> last_good;
  uint64_t count = 0;
  for (; reader.next(); ++count) {
    try {
      reader.parse(rows);
      last_good = count;
    } catch (const data::BadRow&) {
      continue;
    }
  }
  invariant(count == file.extent.rows);
  if (!last_good) return;
  const data::Dataset dataset(recipe, {&file, 1});
  data::Examples again(*recipe);
  data::Dataset::Cursor(dataset, patience).read(*last_good, again);
  invariant(again.present[0] == rows.present[rows.size - 1] &&
            again.dense[0] == rows.dense[rows.size - 1]);
  invariant(again.present[0] == 0 || again.ids[0] == rows.ids[rows.size - 1]);
}

}  // namespace

Target data_target() {
  return {data_seeds, run_data};
}

}  // namespace flotilla::fuzz
