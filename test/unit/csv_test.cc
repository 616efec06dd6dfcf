#include "base/text.h"
#include "config/yaml.h"
#include "data/dataset.h"
#include "data/records.h"
#include "roles/job.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

data::DataOptions options_with(const std::string& more) {
  return roles::Job::load({{},
                           {"data={label: y, dense: [x], sparse: [c], dense_transform: none}",
                            "data={" + more + "}"}})
      .data;
}

// Each row as "label,dense,text;".
std::string parse(const std::string& text, const std::string& more = "",
                  data::Labels labels = data::Labels::kRequired) {
  const Scratch scratch;
  const data::DataOptions options = options_with(more);
  const auto reader = data::open_reader(scratch.write("f.csv", text), options, labels);
  std::string rows;
  while (reader->next()) {
    data::Examples row(options);
    reader->parse(row);
    CHECK(row.ids[0] == hash_text(reader->sparse_text(0)));
    rows += fmt::format("{},{:.4g},{};", row.labels[0], row.dense[0],
                        row.present[0] != 0 ? reader->sparse_text(0) : "-");
  }
  return rows;
}

}  // namespace

TEST_CASE("ordinary spellings of a table give the same rows") {
  for (const char* text : {
           "y,x,c\n1,2.5,red\n0,,\n",
           "y,x,c\r\n1,2.5,red\r\n0,,",
           "\xEF\xBB\xBFy,x,c\n\n1,2.5,red\n  \n,,\n0,,\n\n",
           "y\tx\tc\n1\t2.5\tred\n0\t\t\n",
           "y;x;c\n1;2.5;red\n0;;\n",
           "y|x|c\n1|2.5|red\n0||\n",
           "y x c\n1 2.5 red\n0 \"\" \"\"\n",
           "\"y\",\"x\",\"c\"\n\"1\",\"2.5\",\"red\"\n\"0\",\"\",\"\"\n",
           " C , other, Y, X\n red ,\"a,\nb\", 1.0 , +25e-1\n,,0,\n",
       }) {
    CAPTURE(text);
    CHECK(parse(text) == "1,2.5,red;0,0,-;");
  }
}

TEST_CASE("quotes hold separators, quotes and line ends") {
  CHECK(parse("y,x,c\n1,1,\"a,\"\"b\"\"\nc\"\n0,2,5\" disk\n") == "1,1,a,\"b\"\nc;0,2,5\" disk;");
}

TEST_CASE("stray quotes do not swallow rows unless they are meant") {
  const std::string text = "y\tx\tc\n1\t1\t\"a\n0\t2\t5\"\n";
  CHECK(has(error_of([&] { parse(text); }), "f.csv:2: a quote here runs on"));
  CHECK(parse(text, "quotes: false") == "1,1,\"a;0,2,5\";");
  CHECK(parse(text, "quotes: true") == "1,1,a\n0\t2\t5;");
}

TEST_CASE("the data's options have their effect") {
  CHECK(parse("1,2,a\n", "columns: [y, x, c]") == "1,2,a;");
  CHECK(parse("y,x,c\n1,2,a\n", "columns: [y, x, c]") == "1,2,a;");
  CHECK(parse("2,a\n", "columns: [y, x, c]", data::Labels::kIgnored) == "0,2,a;");
  CHECK(parse("y:x:c\n1:2:a,b\n", "separator: ':'") == "1,2,a,b;");
  CHECK(parse("#\"\ny,x,c\n#\n1,NA,NA\n", "comment: '#', missing: [NA]") == "1,0,-;");
  CHECK(parse("y,x,c\n1,-9,a\n1,9,a\n1,9.0,a\n", "dense_transform: log") ==
        "1,-2.303,a;1,2.303,a;1,2.303,a;");
  CHECK(parse("y,x,c\n4,0,a\n3.5,0,a\n", "label: {column: y, at_least: 4}") == "1,0,a;0,0,a;");
  CHECK(parse("y,x,c\nq,0,a\nr,0,a\n", "label: {column: y, positive: q}") == "1,0,a;0,0,a;");
  CHECK(parse("y,x,c\nr,0,a\n", "label: {column: y, classes: [p, q, r]}") == "2,0,a;");
  CHECK(has(error_of([] { parse("y,x,c\n", "format: tsv"); }), "no column 'y'"));
}

TEST_CASE("a bad file is refused with its line and column") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"y,x,c\n1,1,\"a\nb\"\n\n1,2\n", "f.csv:5: column 3 (c): the row has 2 cells"},
      {"y,x,c\n1,2,a,b\n", "put quotes around"},
      {"y,x,c\n1,abc,a\n", "f.csv:2: column 2 (x): 'abc' is not a finite number"},
      {"y,x,c\n1,1e39,a\n", "not a finite number"},
      {"y,x,c\n2,1,a\n", "column 1 (y): the label '2' is not 0 or 1"},
      {"y,x,c\n,1,a\n", "the label is missing"},
      {"y,x,c\n1,1,\"a\"b\n", "text follows the closing quote"},
      {"y,x,c\n1,1,\"a\n1,1,b\n", "f.csv:2: a quote opens here"},
      {"y,x,cc\n", "no column 'c'"},
      {"y,x,c,C\n", "two columns called 'c'"},
      {"1,2,a\n", "list its columns in data.columns"},
      {"\x1F\x8B\x08", "gzip"},
      {"y,x,c\n" + std::string(data::kMaxRecordBytes + 1, 'a'), "f.csv:2: the line is longer"},
  };
  for (const auto& entry : cases) CHECK(has(error_of([&] { parse(entry.first); }), entry.second));
}

TEST_CASE("rows are found by number, across files and buffers") {
  const Scratch scratch;
  const data::DataOptions options = options_with("");
  uint64_t total = 0;
  for (const int rows : {3000, 0, 1, 256}) {
    std::string text = "y,x,c\r\n";
    for (int i = 0; i < rows; ++i, ++total) {
      text += fmt::format("1,{},\"{}\n\"\"\"\r\n", total, std::string(draw(1, total) % 200, 'a'));
    }
    scratch.write(fmt::format("d/{:05}-{}.csv", total, rows == 0 ? 1 : 0), text);
  }
  std::vector<data::DataFile> files = data::find_files({scratch / "d"}, "data.train");
  Pulse pulse;
  for (data::DataFile& file : files) data::count_rows(file, options, pulse);
  const data::Dataset dataset(files);
  REQUIRE(dataset.rows() == total);

  data::Dataset::Cursor cursor(dataset, options);
  data::Examples examples(options);
  for (uint64_t i = 0; i < total + 300; ++i) {
    const uint64_t row = i < total ? i : draw(2, i) % total;
    cursor.read(row, examples);
    REQUIRE(examples.dense[i] == static_cast<float>(row));
  }
  scratch.write("d/03000-0.csv", "y,x,c\n");
  CHECK(has(error_of([&] { cursor.read(3000, examples), cursor.read(0, examples); }),
            "changed while"));
}

TEST_CASE("a plain record is split wherever its separators fall") {
  data::CellSplitter splitter(true);
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    std::string record;
    for (size_t i = 0; i < seed % 200; ++i) {
      record += draw(seed, i) % (1 + seed % 11) == 0 ? ',' : static_cast<char>('a' + i % 26);
    }
    REQUIRE(splitter.split(record, ','));
    REQUIRE(std::ranges::equal(splitter.cells(), split(record, ',')));
  }
}

TEST_CASE("short cells are the numbers that they spell") {
  for (const char* cell : {"0", "7", "42", "007", "999", "1000", "-1", "1e2", ".5", "+3", "5."}) {
    CHECK(parse(fmt::format("y,x,c\n1,{},a\n", cell)) == fmt::format("1,{},a;", std::stof(cell)));
  }
  CHECK(parse("y,x,c\n1,,a\n1,99,b\n", "missing: ['99']") == "1,0,a;1,0,b;");
}

}  // namespace flotilla::testing
