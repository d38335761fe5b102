#include <algorithm>

#include "models/llm/prompt_forms.hpp"
#include "support/catch.hpp"

namespace torchlap::models {
namespace {

using PromptTexts = std::vector<std::string>;

PromptTexts texts_in(const std::vector<Prompt>& prompts) {
  PromptTexts texts(prompts.size());
  std::ranges::transform(prompts, texts.begin(), &Prompt::text);
  return texts;
}

PromptTexts parsed_texts(const std::string& name, const std::string& bytes,
                         const std::string& column = "") {
  return texts_in(parse_prompts(bytes, name, column));
}

TEST_CASE("the forms of well-known prompt sets give their prompts") {
  const auto [file, expected] = GENERATE(table<std::string, PromptTexts>({
      {"prompts_table.tsv", PromptTexts{"a tin kettle", "fog"}},
      {"prompts_table.csv", PromptTexts{"A green ladder.", "A barn, a gate, and a goat."}},
      {"instruction_input.json",
       {"Shorten this.\n\nThe ferry left at dawn, crossed the sound in thick fog, and tied up an "
        "hour late at the north pier."}},
      {"instruction_text.jsonl", {"Name a metal."}},
      {"turns.jsonl", {"Name three rivers."}},
      {"batch_request.jsonl", {"Name a bird."}},
      {"content_parts.jsonl", {"Name a bird."}},
      {"spaced.txt", PromptTexts{"a cat", "a dog"}},
  }));
  CHECK(texts_in(read_prompts("data/inputs/" + file)) == expected);
}

TEST_CASE("a prompt file in a legacy encoding is refused by line") {
  CHECK_THROWS_WITH(read_prompts("data/inputs/windows_1252.txt"),
                    ContainsSubstring("windows_1252.txt:1: byte 0xe9 is not UTF-8 text; save"));
}

TEST_CASE("a record's answer and length come with its prompt") {
  CHECK(read_prompts("data/inputs/instruction_text.jsonl").at(0).answer == "Copper is one.");
  CHECK(read_prompts("data/inputs/turns.jsonl").at(0).answer.empty());
  CHECK(read_prompts("data/inputs/batch_request.jsonl").at(0).output_tokens == 8);
  const auto rows = parse_prompts(
      "instruction,input,output,text,Output Tokens\nAdd.,1 2,3,all,4.0\nRest.,,,all,\n", "p.csv",
      "");
  REQUIRE(texts_in(rows) == PromptTexts{"Add.\n\n1 2", "Rest."});
  CHECK(rows[0].answer == "3");
  CHECK(rows[0].output_tokens == 4);
  CHECK_FALSE(rows[1].output_tokens);
}

TEST_CASE("a conversation of plain texts gives its first") {
  CHECK(parsed_texts("p.jsonl", R"({"conversations": ["Name a bird.", "A wren."]})") ==
        PromptTexts{"Name a bird."});
}

TEST_CASE("a table gives the same prompts however it was saved") {
  const auto [name, bytes] = GENERATE(table<std::string, std::string>({
      {"p.csv", "Caption;Kind\r\na barn, a gate;Text\r\nfog;x\r\n;\r\n"},
      {"p.CSV", "\xEF\xBB\xBF,QUESTION \n0,\"a barn, a gate\"\n1,\n\n2,fog\n"},
      {"p.csv", "kind, text\nx, \"a barn, a gate\"\ny, fog,\n"},
      {"p.csv", "id|prompt\n1|a barn, a gate\nid|prompt\n2|fog"},
      {"p.csv", "sep=;\nprompt;n\na barn, a gate;1\nfog;2\n"},
      {"p.csv", "My set,\n,\nprompt,n\n\"a barn, a gate\",1\nfog,2\n"},
      {"p.csv", "Prompts\nPrompt;n\na barn, a gate;1\nfog;2\n"},
      {"p.csv", "Prompts,\nPrompt,n\n\"a barn, a gate\",1\nfog,2\n"},
      {"p.csv", "# Saved: May 1, 2024\nprompt,\"two\nlines\"\n\"a barn, a gate\",1\nfog,2\n"},
      {"p.csv", "prompt\na barn, a gate\n\"\"\nfog\n"},
      {"p.csv", "Prompts\n\nprompt\n\"a barn, a gate\"\nfog\n"},
      {"p.csv", "Prompts\nprompt\na barn, a gate\nfog\n"},
      {"p.csv", "prompt,,\n\"a barn, a gate\",,\n,,\nfog\n"},
      {"p.csv", "Set,by Ann,\nid,prompt,n\n1,\"a barn, a gate\",1\n2,fog,2\n"},
      {"p.csv", "By;Ann\nFor;Bo\n;\nid;text\n1;a barn, a gate\n2;fog\n"},
      {"p.csv", "Set;May 2026\nid;text\n1;a barn, a gate\nSet;May 2026\nid;text\n2;fog\n"},
      {"p.csv", "prompt\na barn, a gate\n\xEF\xBB\xBF\"PROMPT\"\nfog\n"},
      {"p.txt", "sep=;\nprompt;n\na barn, a gate;1\nfog;2\n"},
      {"p.csv", "```csv\nprompt,n\n\"a barn, a gate\",1\nfog,2\n```\n"},
      {"p.txt", "\n```\nprompt;n\na barn, a gate;1\nfog;2\n```"},
      {"p.txt", "A title\t\nn\tPrompt\n1\ta barn, a gate\n2\tfog\n"},
      {"stdin", "prompt,n\n\"a barn, a gate\",1\nfog,2\n"},
  }));
  CAPTURE(bytes);
  CHECK(parsed_texts(name, bytes) == PromptTexts{"a barn, a gate", "fog"});
}

TEST_CASE("a repeated header and a dated title are not prompts") {
  const PromptTexts expected{"A cat", "A dog"};
  CHECK(parsed_texts("joined.csv", "prompt\nA cat\nprompt\nA dog\n") == expected);
  CHECK(parsed_texts("titled.csv", "My prompts,2026-10-01\nid,prompt\n1,A cat\n2,A dog\n") ==
        expected);
}

TEST_CASE("a context is part of the prompt") {
  CHECK(parsed_texts("long_context.jsonl",
                     R"({"input": "What rose?", "context": "The river rose.", "answers": ["x"]})"
                     "\n"
                     R"({"input": "", "Context": "A report."})") ==
        PromptTexts{"The river rose.\n\nWhat rose?", "A report."});
  CHECK(parsed_texts("p.jsonl", R"({"question": "Why?", "context": [["Rain", ["It fell."]]]})") ==
        PromptTexts{"Rain\n\nIt fell.\n\nWhy?"});
  CHECK(parsed_texts("p.jsonl", R"({"prompt": "It fell. Why?", "context": "It fell."})") ==
        PromptTexts{"It fell. Why?"});
  const std::string table = "question,context\nWhy?,It rained.\n,A report.\nHow?,\n";
  CHECK(parsed_texts("p.csv", table) == PromptTexts{"It rained.\n\nWhy?", "A report.", "How?"});
  CHECK(parsed_texts("p.csv", table, "context") == PromptTexts{"It rained.", "A report."});
  CHECK(parsed_texts("p.jsonl", R"({"instruction": "Add.", "input": "", "context": "1 2"})") ==
        PromptTexts{"Add.\n\n1 2"});
}

TEST_CASE("the answer is the reply, and not the user's next turn") {
  const auto prompts = parse_prompts(R"({"messages": [{"role": "user", "content": "a"},
      {"role": "user", "content": "b"}, {"role": "assistant", "content": "c"}]})",
                                     "p.json", "");
  CHECK(prompts.at(0).answer == "c");
}

TEST_CASE("what is not a prompt is never timed as one") {
  using namespace std::string_literals;
  const std::string pointer =
      "version https://git-lfs.github.com/spec/v1\noid sha256:0123456789abcdef\nsize 12345\n";
  const std::string page =
      "<!DOCTYPE html>\n<html><head><title>404</title></head>\n<body>Not found</body></html>\n";
  const auto [name, bytes, cause] = GENERATE_COPY(table<std::string, std::string, std::string>({
      {"nul.txt", "A cat on a mat\nA dog\0 on a log\nA fish\n"s, "nul.txt:2: a NUL byte"},
      {"total.csv", "prompt,tokens\nA cat,5\nA dog,7\nTotal,12\n",
       "total.csv:4: 'Total,12' looks like a row of totals"},
      {"p.csv", "id;prompt\n1;A cat\nGRAND TOTAL:;1\n", "p.csv:3: 'GRAND TOTAL:;1' looks like"},
      {"p.csv", "prompt,n\nA cat,5\nMade by Ann\n",
       "p.csv:3: the table has 2 columns and this row 1"},
      {"p.csv", "prompt,n\nA cat,5\nn,prompt\n7,A dog\n",
       "p.csv:3: 'n,prompt' looks like the header"},
      {"p.csv", "Prompts\nby Ann\nid,prompt\n1,A cat\n",
       "p.csv:3: 'id,prompt' could be the header"},
      {"pointer.csv", pointer, "pointer.csv: it has no prompt column"},
      {"page.csv", page, "page.csv: it has no prompt column"},
      {"p.txt", pointer, "a Git LFS pointer"},
      {"p.txt", page, "an HTML page"},
      {"roles.jsonl",
       R"({"conversations":[{"from":"Usuario","value":"Hola"}]})"
       "\n"
       R"({"conversations":[{"from":"human","value":"Hi"}]})",
       "roles.jsonl:1: the speaker 'Usuario' is unknown"},
      {"p.csv", "id,scene,kind,notes\n1,fog,Weather,\n2,a sign,Text,x\n3,rain,Weather,y\n",
       "could be the header"},
      {"p.csv", "1001,a sign,Weather\n1002,fog,Text\n1003,rain,Weather\n", "could be the header"},
  }));
  CAPTURE(name, bytes);
  CHECK_THROWS_WITH(parsed_texts(name, bytes), ContainsSubstring(cause));
}

TEST_CASE("a trace of lengths has no prompts, whichever column is chosen") {
  const std::string trace =
      "TIMESTAMP,ContextTokens,GeneratedTokens\n2026-01-05 09:00:01.250,410,12\n"
      "2026-01-05 09:00:01.900,96,40\n";
  const std::string column = GENERATE("", "ContextTokens");
  CHECK_THROWS_WITH(parsed_texts("trace.csv", trace, column),
                    ContainsSubstring("a table of lengths") && ContainsSubstring("no prompts") &&
                        !ContainsSubstring("--prompt-column"));
  CHECK(parsed_texts("p.csv", "prompt,n\n42,1\nfog,2\n") == PromptTexts{"42", "fog"});
}

TEST_CASE("a prompt keeps its quotes and line breaks, and prose is no table") {
  CHECK(parsed_texts("p.csv", "prompt,n\r\n\"say \"\"hi\"\"\r\n\r\ntwice\",1\r\n#1 5\" nail,2") ==
        PromptTexts{"say \"hi\"\n\ntwice", "#1 5\" nail"});
  CHECK(parsed_texts("p.tsv", "prompt\tn\n\"Stop\" signs\t1\nsay \"go\"\t2\n") ==
        PromptTexts{"\"Stop\" signs", "say \"go\""});
  CHECK(parsed_texts("p.txt", "text, logo\nfog, rain") == PromptTexts{"text, logo", "fog, rain"});
  CHECK(parsed_texts("p.txt", "prompt\nfog") == PromptTexts{"prompt", "fog"});
  CHECK(parsed_texts("p.txt", "fog\ntext\tlogo\nrain") == PromptTexts{"fog", "text\tlogo", "rain"});
  CHECK(parsed_texts("p.txt", "```\na\n```\n```\nb\n```").size() == 6);
}

TEST_CASE("the user's choice of column or key holds") {
  CHECK(parsed_texts("p.csv", "prompt,Long Caption\na,b\n", "long_caption") == PromptTexts{"b"});
  CHECK(parsed_texts("p.txt", "scene\na, b\n", "Scene") == PromptTexts{"a, b"});
  CHECK(parsed_texts("p.jsonl", R"({"prompt": "a", "scene": "b"})", "scene") == PromptTexts{"b"});
  CHECK_THROWS_WITH(parsed_texts("p.csv", "prompt,n\na,1\n", "scene"),
                    ContainsSubstring("no column is named 'scene'; there are 'prompt', 'n'"));
  CHECK_THROWS_WITH(parsed_texts("p.jsonl", "{\"scene\": \"a\"}\n{\"prompt\": \"b\"}", "scene"),
                    ContainsSubstring(R"(p.jsonl:2: expected an object with "scene")"));
}

TEST_CASE("a prompt file that could be misread is refused with the cause") {
  const auto [name, bytes, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"p.csv", "Prompt,n,Caption\na,1,b\n",
       "'Prompt', 'Caption'; choose one with --prompt-column"},
      {"p.csv", "text,Text\na,b\n", "different names"},
      {"p.csv", "scene,kind\na sign,Text\nfog,Weather\n",
       "p.csv:2: 'a sign,Text' could be the header or a prompt"},
      {"p.csv", ",scene,kind\n0,a sign,Text\n1,fog,Weather\n", "could be the header or a prompt"},
      {"p.csv", "A set\nscene;kind\nfog;Weather\n", "one of 'scene', 'kind' with --prompt-column"},
      {"p.csv", "a barn\nfog\n", "no prompt column"},
      {"p.csv", "prompt,n\na barn, a gate,1\n", "p.csv:2: the table has 2 columns and this row 3"},
      {"p.csv", "n,prompt\n1,a barn\nand a gate\n",
       "p.csv:3: the table has 2 columns and this row 1"},
      {"p.csv", "prompt,n\n\"Stop\" signs,1\nsay \"go\",2\n", "p.csv:2: a field goes on after"},
      {"p.csv", "prompt,n\n\"fog,1\n", "p.csv:2: a quote is not closed"},
      {"p.csv", "\"prompt\"\n\"1\",\"fog\"\n", "each row begins with a number"},
      {"p.csv", "prompt,output_tokens\nfog,many\n", "p.csv:2: \"output_tokens\" is"},
      {"p.csv", "a barn\ntext, logo\nfog\n", "p.csv:3: the table has 2 columns and this row 1"},
      {"p.csv", "barn\nfog\ntext\nrain\n", "p.csv:3: 'text' could be the header or a prompt"},
      {"p.csv", "prompt,n\n", "no prompts"},
      {"p.jsonl", R"({"prompt": [1, 2]})", "the prompt is [1,2], which is not text"},
      {"p.jsonl", R"({"prompt": ["a", "b"]})", "which is not text"},
      {"p.jsonl", R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})",
       "image_url"},
  }));
  CHECK_THROWS_WITH(parsed_texts(name, bytes), ContainsSubstring(cause));
}

}  // namespace
}  // namespace torchlap::models
