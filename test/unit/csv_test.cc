#include "base/text.h"
#include "data/dataset.h"
#include "input/records.h"
#include "roles/job/job.h"
#include "testing.h"

namespace flotilla::testing {
namespace {

std::shared_ptr<data::Recipe> recipe_with(const std::string& more, bool has_labels = true) {
  const roles::Job job = roles::Job::load(
      {{},
       {"data={label: y, dense: [x], sparse: [c], dense_transform: none}", "data={" + more + "}"}});
  return std::make_shared<data::Recipe>(job.data, data::Purpose{.has_labels = has_labels});
}

// Each row as "label,dense,text;".
std::string parse(const std::string& text, const std::string& more = "", bool has_labels = true) {
  const Scratch scratch;
  const auto recipe = recipe_with(more, has_labels);
  const input::FileInfo file{scratch.write("f.csv", text)};
  Pulse pulse;
  const data::Patience patience{pulse};
  std::string rows;
  for (data::Reader reader(*recipe, file, 0, patience); reader.next();) {
    data::Examples row(*recipe);
    reader.parse(row);
    const std::string line = reader.describe();
    const size_t start = line.find("c='") + 3;
    const std::string word =
        row.present[0] != 0 ? line.substr(start, line.rfind("'#") - start) : "-";
    if (row.present[0] != 0 && word.find('\\') == std::string::npos)
      CHECK(row.ids[0] == hash_text(word));
    rows += fmt::format("{},{:.4g},{};", row.labels[0], row.dense[0], word);
  }
  return rows;
}

std::string in_utf16(std::u16string_view text) {
  std::string bytes;
  for (const char16_t unit : text)
    bytes.append({static_cast<char>(unit & 0xFF), static_cast<char>(unit >> 8)});
  return bytes;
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
           "y,x,c\r1,2.5,red\r0,,\r",
           "Clicks by x and c;;\n\nExported:;today;\ny;x;c\n1;2,5;red\n0;NA;null\n",
           "sep=;\ny;x;c\nTRUE;2,500;red\nFalse;nan;\\N\n",
           "y,x,c\n+1,\"2,5\",red\ny,x,c\n\u22121,N/A,NA\n",
           "{\"y\":true, \"X\":2.5,\"c\":\"r\\u0065d\",\"z\":{\"a\":[1]}}\n\n{\"y\":0,\"x\":NaN}",
           "y:1 x:2.5 c:red\nz:7 y:0\n",
           "1:y 2.5:x red:c\n0:y\n",
       }) {
    CAPTURE(text);
    CHECK(parse(text) == "1,2.5,red;0,0,-;");
  }
}

TEST_CASE("text in any usual encoding gives the same ids") {
  const std::u16string wide = u"y,x,c\r\n1,2,caf\u00E9 \u20AC\r\n";
  for (const std::string& text :
       {std::string("y,x,c\n1,2,caf\xE9 \x80\n"), in_utf16(wide), in_utf16(u"\uFEFF" + wide)})
    CHECK(parse(text) == "1,2,caf\u00E9 \u20AC;");
  CHECK(parse("y,x,c\n1,2,\xD6\xD0\n", "encoding: gbk") == "1,2,\u4E2D;");
  CHECK(parse("y,x,c\n1,2,\xE9\n", "verbatim: true") == "1,2,\\xe9;");
}

TEST_CASE("a mark in a number means what the file shows, and is otherwise asked about") {
  CHECK(parse("y\tx\tc\n1\t1,250\ta\n1\t0,5\ta\n1\t1.250\ta\n") == "1,1.25,a;1,0.5,a;1,1250,a;");
  CHECK(parse("y\tx\tc\n1\t1,250\ta\n1\t0.5\ta\n1\t1.250\ta\n") == "1,1250,a;1,0.5,a;1,1.25,a;");
  CHECK(has(error_of([] { parse("y\tx\tc\n1\t1,250\ta\n"); }), "set data.decimal"));
  CHECK(parse("y\tx\tc\n1\t1,250\ta\n", "decimal: point") == "1,1250,a;");
  CHECK(parse("y\tx\tc\n1\t1,250\ta\n", "decimal: comma") == "1,1.25,a;");
  CHECK(parse("y,x,c\n1,\"1,5\",a\n1,2.5,a\n1,1.250,a\n") == "1,1.5,a;1,2.5,a;1,1.25,a;");
  CHECK(has(error_of([] { parse("y;x;c\n1;1,5;a\n", "decimal: point"); }), "the decimal point"));
  CHECK(parse("{\"y\": 1, \"x\": 1.234, \"c\": \"a\"}\n", "decimal: comma") == "1,1.234,a;");
  CHECK(parse("y;x;c\n1;0,5 2;a\n", "decimal: comma, features: {x: {width: 2}}") == "1,0.5,a;");
  CHECK(parse(R"({"y": 1, "x": "0,5 2,5", "c": "a"})",
              "decimal: comma, features: {x: {width: 2}}") == "1,0.5,a;");
}

TEST_CASE("a header that comes again in another order is an error") {
  CHECK(has(error_of([] { parse("y,x,c\n1,2,3\ny,c,x\n1,3,2\n"); }), "in another order"));
}

TEST_CASE("a row under no header is an error") {
  std::string text;
  for (int line = 0; line < 40; ++line) text += ",,\n";
  CHECK(has(error_of([&] { parse(text + "1,2,a\n"); }), "no header was found"));
}

TEST_CASE("Hive's separator is known") {
  const std::string text = "y\1x\1c\n1\0012\1a,b\n";
  CHECK(parse(text) == "1,2,a,b;");
  CHECK(parse(text, "separator: \\001") == "1,2,a,b;");
}

TEST_CASE("a label's other words include those for no value") {
  CHECK(parse("y,x,c\nbuy,1,a\nNA,1,a\n", "label: {column: y, positive: [buy]}") == "1,1,a;0,1,a;");
}

TEST_CASE("a category has one spelling, unless it is verbatim") {
  const std::string text = "y,x,c\n1,1,260.0\n1,1,1.10\n1,1,00123400\n1,1,True\n1,1,NA\n";
  CHECK(parse(text) == "1,1,260;1,1,1.10;1,1,00123400;1,1,true;1,1,-;");
  CHECK(parse(text, "verbatim: true") == "1,1,260.0;1,1,1.10;1,1,00123400;1,1,True;1,1,NA;");
}

TEST_CASE("quotes hold separators, quotes and line ends") {
  CHECK(parse("y,x,c\n1,1,\"a,\"\"b\"\"\nc\"\n0,2,5\" disk\n") ==
        "1,1,a,\"b\"\\x0ac;0,2,5\" disk;");
}

TEST_CASE("stray quotes do not swallow rows unless they are meant") {
  const std::string text = "y\tx\tc\n1\t1\t\"a\n0\t2\t5\"\n";
  CHECK(has(error_of([&] { parse(text); }), "f.csv:2: a quote here runs on"));
  CHECK(parse(text, "quotes: false") == "1,1,\"a;0,2,5\";");
  CHECK(parse(text, "quotes: true") == "1,1,a\\x0a0\\x092\\x095;");
}

TEST_CASE("the data's options have their effect") {
  CHECK(parse("1,2,a\n", "columns: [y, x, c]") == "1,2,a;");
  CHECK(parse("y,x,c\n1,2,a\n", "columns: [y, x, c]") == "1,2,a;");
  CHECK(parse("2,a\n", "columns: [y, x, c]", false) == "0,2,a;");
  CHECK(parse("rows\n1,2,a\n", "columns: [y, x, c], skip_lines: 1") == "1,2,a;");
  CHECK(parse("1 1 1 2 1 7\n", "columns: [y, x, c]") == "1,2,7;");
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
      {"y,x,c\n0,1,a\n-1,1,a\n", "both 0 and -1"},
      {"y,x,c\n1,1,a,\n1,1,a,\n",
       "f.csv:2: the rows from here on have 4 cells, but the header has 3"},
      {"{\"y\": 1, \"x\": 1}\n{\"y\": 1, \"x\": }\n",
       "f.csv:2: column 'x': this is not a JSON object"},
      {"{\"y\": 1, \"x\": 1}\n{\"y\": 1} {}\n", "f.csv:2: the line: this is not a JSON object"},
      {"{\"y\": 1, \"x\": [1, 2]}\n", "it holds 2 values"},
      {"{\"y\": 1, \"xx\": 1}\n", "first 1 row have no x, c"},
      {"y,x,c\n" + std::string(input::kMaxRecordBytes + 1, 'a'), "f.csv:2: the line is longer"},
  };
  for (const auto& entry : cases) CHECK(has(error_of([&] { parse(entry.first); }), entry.second));
}

TEST_CASE("rows are found by number, across files and buffers") {
  const Scratch scratch;
  const auto recipe = recipe_with("");
  uint64_t total = 0;
  for (const int rows : {3000, 0, 1, 256, 700}) {
    std::string text = "y,x,c\r\n";
    for (int i = 0; i < rows; ++i, ++total) {
      text += fmt::format("1,{},\"{}\n\"\"\"\r\n", total, std::string(draw(1, total) % 200, 'a'));
    }
    if (rows == 700)
      text = in_utf16(u"\uFEFF\U0001F600\u00E9\n" + std::u16string(text.begin(), text.end()));
    scratch.write(fmt::format("d/{:05}-{}.csv", total, rows == 0 ? 1 : 0), text);
  }
  Pulse pulse;
  const data::Patience patience{pulse};
  std::vector<data::DataFile> files;
  for (const input::FileInfo& file : input::find_files({scratch / "d"}, "data.train", {}, patience))
    files.push_back({file, data::count_rows(*recipe, file, files.size(), patience)});
  const data::Dataset dataset(recipe, files);
  REQUIRE(dataset.rows() == total);

  data::Dataset::Cursor cursor(dataset, patience);
  data::Examples examples(*recipe);
  for (uint64_t i = 0; i < total + 300; ++i) {
    const uint64_t row = i < total ? i : draw(2, i) % total;
    cursor.read(row, examples);
    REQUIRE(examples.dense[i] == static_cast<float>(row));
  }
  scratch.write("d/03000-0.csv", "y,x,c\n");
  CHECK(has(error_of([&] { cursor.read(3000, examples), cursor.read(0, examples); }),
            "changed while"));
}

TEST_CASE("a folder or a glob lists its data files in order") {
  const Scratch scratch;
  for (const char* name :
       {"b.csv", "a.csv", "_SUCCESS", ".a.crc", "a.csv.crc", "_temporary/c.csv", "_day=1/c.tsv"})
    scratch.write(std::string("d[1]/") + name, "x");
  const auto listed = [&](const std::string& pattern) {
    Pulse pulse;
    std::string names;
    for (const input::FileInfo& file : input::find_files({scratch / pattern}, "", {}, {pulse}))
      names += Path(file.path).filename().string() + " ";
    return names;
  };
  CHECK(listed("d[1]") == "c.tsv a.csv b.csv ");
  CHECK(listed("d[1]/*") == "c.tsv a.csv b.csv ");
  CHECK(listed("d[1]/*.csv") == "a.csv b.csv ");
  CHECK(has(error_of([&] { listed("d[1]/*.tsv"); }), "no file matches"));
}

TEST_CASE("a plain record is split wherever its separators fall") {
  input::CellSplitter splitter(true);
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
