#include "core/csv_table.hpp"
#include "core/files.hpp"
#include "core/json.hpp"
#include "core/process.hpp"
#include "core/strings.hpp"
#include "core/unicode.hpp"
#include "support/catch.hpp"

namespace torchlap::detail {
namespace {

using namespace std::string_literals;

TEST_CASE("params convert text, and know what was read through a copy") {
  const Params params{{"steps", "30"}, {"cache", "Off"}, {"scale", 2}, {"typo", 1.5}};
  CHECK(Params(params).get<int>("steps") == 30);
  CHECK_FALSE(params.get("cache", true));
  CHECK(params.get<double>("scale") == 2.0);
  CHECK(params.get("absent", "x") == "x");
  CHECK(params.unread() == std::vector{"typo"s});
  CHECK_THROWS_WITH(params.get<int>("typo"), ContainsSubstring("'typo' is '1.5'"));
  CHECK_THROWS_AS(Params({{"n", -1}}).get<unsigned>("n"), InputError);
  CHECK_THROWS_AS(params.get<int>("absent"), InputError);
}

TEST_CASE("a number is the whole text or nothing") {
  CHECK(parse_integer("010") == 10);
  CHECK(parse_real("+1e-3") == 0.001);
  for (const char* text : {"", "1x", " 1", "1,5", "nan", "inf", "+-1", "1e999"}) {
    CHECK_FALSE(parse_real(text));
    CHECK_FALSE(parse_integer(text));
  }
}

TEST_CASE("text reads the same however it was saved") {
  const std::string saved =
      GENERATE("a\n\xC3\xA9\xF0\x9F\x98\x80"s,
               "\xEF\xBB\xBF"
               "a\r\n\xC3\xA9\xF0\x9F\x98\x80"s,
               "a\r\xC3\xA9\xF0\x9F\x98\x80"s,
               "\xFF\xFE"
               "a\0\r\0\n\0\xE9\0\x3D\xD8\0\xDE"s,
               "\xFE\xFF\0a\0\n\0\xE9\xD8\x3D\xDE\0"s, "a\n\xEF\xBB\xBF\xC3\xA9\xF0\x9F\x98\x80"s);
  CHECK(decode_text(saved, "f") == "a\n\xC3\xA9\xF0\x9F\x98\x80");
}

TEST_CASE("a NUL byte is refused by line, and never makes a file UTF-16") {
  CHECK_THROWS_WITH(decode_text("A cat on a mat\nA dog\0 on a log\nA fish\n"s, "nul.txt"),
                    ContainsSubstring("nul.txt:2: a NUL byte"));
  const std::string unmarked = GENERATE("\0o\0n\0e\0\n"s, "a\0\n\0b\0\n\0"s);
  CHECK_THROWS_WITH(decode_text(unmarked, "f"),
                    ContainsSubstring("f:1") && ContainsSubstring("no byte-order mark"));
}

TEST_CASE("broken UTF-16 is refused by line") {
  const std::string broken = GENERATE("\xFF\xFEo\0\n\0e"s, "\xFF\xFEo\0\n\0\x3D\xD8n\0"s);
  CHECK_THROWS_WITH(decode_text(broken, "f"),
                    ContainsSubstring("f:2") && ContainsSubstring("middle of a character"));
}

TEST_CASE("a file is UTF-16 by its mark, and otherwise UTF-8") {
  CHECK(decode_text("\xFF\xFE"s, "f").empty());
  CHECK(decode_text("\xFF\xFE\x2D\x4E\x87\x65"s, "f") == "\xE4\xB8\xAD\xE6\x96\x87");
  const std::string english =
      "the cat and the dog went to the caf\xC3\xA9 in the morning, and then to the park";
  CHECK(decode_text(english, "f") == english);
  CHECK(decode_text("", "f").empty());
}

TEST_CASE("a terminal gives wide characters two columns, and marks none") {
  CHECK(display_width("\xE4\xB8\xAD\xF0\x9F\x98\x80") == 4);
  CHECK(display_width("e\xCC\x81") == 1);
}

TEST_CASE("text in another encoding is refused by line") {
  CHECK_THROWS_WITH(decode_text("one\ncaf\xE9\n", "prompts.txt"),
                    ContainsSubstring("prompts.txt:2") && ContainsSubstring("0xe9"));
}

TEST_CASE("any bytes become harmless text") {
  CHECK(printable("a\x1B[2J\n\xFF") == "a\\u001b[2J\\n\xEF\xBF\xBD");
  CHECK(valid_utf8("\xED\xA0\x80") == "\xEF\xBF\xBD\xEF\xBF\xBD\xEF\xBF\xBD");
  CHECK(valid_utf8("\xF0\x9F\x98!\xE4\xB8") == "\xEF\xBF\xBD!\xEF\xBF\xBD");
  CHECK(plain_spaces("a\u00A0b\u200B\u3000c\uFEFF\u00AD\u00E9") == "a b c\u00E9");
  CHECK(shorten("abcdefghij", 6) == "abc...");
  CHECK(file_name_for("plain-1") == "plain-1");
  CHECK(file_name_for("../a").find_first_of("./") == std::string::npos);
  CHECK(file_name_for("a/b") != file_name_for("a:b"));
}

TEST_CASE("bad JSON is named by line, and deep JSON is refused") {
  CHECK_THROWS_WITH(parse_json("{\n\"a\": 1,\n}", "x.json"), ContainsSubstring("x.json:3"));
  CHECK_THROWS_WITH(parse_json(std::string(100000, '['), "x.json"),
                    ContainsSubstring("limit of 64"));
  CHECK(parse_json("\"" + std::string(100, '[') + "\"", "x.json").is_string());
}

TEST_CASE("a file is replaced whole, through a link too, and leaves no draft") {
  const TemporaryFolder folder;
  write_file(folder.path() / "real", "old");
  fs::create_symlink("real", folder.path() / "link");
  write_file(folder.path() / "link", "new");
  CHECK(read_bytes(folder.path() / "real") == "new");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 2);
  CHECK_THROWS_WITH(write_file(folder.path() / "real/below", ""),
                    ContainsSubstring("cannot write"));
  CHECK_THROWS_WITH(read_bytes(folder.path()), ContainsSubstring("folder"));
}

TEST_CASE("a process gets its environment, and a missing program is named") {
  const Finished finished = run_to_end(
      {find_program("sh").value(), {"sh", "-c", "echo $WORD; exit 3"}, {{"WORD", "hello"}}});
  CHECK_FALSE(finished.succeeded);
  CHECK(finished.output == "hello\n");
  CHECK_THROWS_WITH(run_to_end({"/no/such/program", {"x"}}), ContainsSubstring("/no/such/program"));
}

TEST_CASE("a CSV record keeps its text, its line and each field's own characters") {
  const auto records = read_csv("a; b\n\n\"x \"\"y\"\";\nz\";5\" nail;\n;", ';', "f");
  REQUIRE(records.size() == 2);
  CHECK(records[0].fields == std::vector<std::string>{"a", "b"});
  CHECK(records[1].fields == std::vector<std::string>{"x \"y\";\nz", "5\" nail", ""});
  CHECK(records[1].text == "\"x \"\"y\"\";\nz\";5\" nail;");
  CHECK(records[1].line == 3);
  CHECK_THROWS_WITH(read_csv("a\n\"b\nc\n", ',', "f"), "f:2: a quote is not closed");
}

}  // namespace
}  // namespace torchlap::detail
