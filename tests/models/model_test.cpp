#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <random>

#include "core/files.hpp"
#include "models/decoder/linear.hpp"
#include "models/llm/decoding.hpp"
#include "support/catch.hpp"
#include "tensors/safetensors.hpp"
#include "torchlap/models/prompts.hpp"
#include "torchlap/torchlap.hpp"

using namespace torchlap;
using namespace torchlap::models;

namespace {

std::string mutated(std::string text, std::mt19937_64& random) {
  constexpr std::string_view kSigns = "0123456789-\"{}[],:. \\e";
  for (std::uint64_t edits = 1 + random() % 3; edits > 0; --edits) {
    text.replace(random() % text.size(), random() % 2, random() % 3,
                 kSigns[random() % kSigns.size()]);
  }
  return text;
}

std::vector<Prompt> prompts_in(const std::string& name, const std::string& bytes) {
  const torchlap::detail::TemporaryFolder folder;
  torchlap::detail::write_file(folder.path() / name, bytes);
  return read_prompts(folder.path() / name);
}

constexpr std::string_view kTinyTokenizer =
    R"({"added_tokens": [{"id": 9, "content": "<s>", "rstrip": true}],
  "normalizer": {"type": "NFC"}, "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": " ?[ab]+|\\d{1,3}"}}, {"type": "ByteLevel"}]},
  "model": {"vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4}, "merges": ["a b", ["Ġ", "ab"]]}})";

}  // namespace

TEST_CASE("the product for few rows equals libtorch's") {
  for (const std::int64_t rows : {1, 2, 3, 4, 7, 64, 65}) {
    for (const auto& [in, out] : {std::pair{8, 1}, {24, 5}, {20, 6}, {256, 1000}}) {
      const Linear linear{at::randn({out, in}), rows % 2 == 0 ? at::randn({out}) : at::Tensor()};
      const at::Tensor input = at::randn({rows, in});
      CHECK(linear(input).allclose(at::linear(input, linear.weight, linear.bias), 1e-4, 1e-4));
    }
  }
}

TEST_CASE("tokens are drawn with the chances that temperature, top-k and top-p leave") {
  const auto shares = [](const Sampling& sampling) {
    const at::Tensor logits = at::tensor({0.1F, 0.4F, 0.2F, 0.3F}).log().expand({20'000, 4});
    return choose_tokens(logits, sampling, at::detail::createCPUGenerator(1)).bincount({}, 4) /
           20'000.0;
  };
  const auto near = [](const at::Tensor& found, const std::vector<float>& weights) {
    const at::Tensor expected = at::tensor(weights) / at::tensor(weights).sum();
    return found.allclose(expected, 0.08, 0);
  };
  CHECK(near(shares({}), {0, 1, 0, 0}));
  CHECK(near(shares({.temperature = 1}), {1, 4, 2, 3}));
  CHECK(near(shares({.temperature = 0.5}), {1, 16, 4, 9}));
  CHECK(near(shares({.temperature = 1, .top_k = 2}), {0, 4, 0, 3}));
  CHECK(near(shares({.temperature = 1, .top_p = 0.75}), {0, 4, 2, 3}));
  CHECK(near(shares({.temperature = 1, .top_k = 3, .top_p = 0.75}), {0, 4, 0, 3}));
}

TEST_CASE("a kernel that ignores its mask is wrong on the batch alone, and is not ranked") {
  const attention::Kernel maskless{"maskless", [](attention::Problem problem) {
                                     problem.mask.reset();
                                     return attention::plan(*attention::find_kernel("math"),
                                                            problem);
                                   }};
  const Params single{{"prompt_length", std::int64_t{12}}};
  const Results results = Study("llm", {.rounds = 1, .console = false})
                              .pipeline(llm_pipeline({.max_new_tokens = 2}))
                              .backends({"native"})
                              .backend({.name = "maskless", .attention = maskless})
                              .workload("single", {}, single)
                              .workload("batch", {}, Params(single).set("batch", std::int64_t{3}))
                              .run();
  CHECK(results.cell("single", "maskless").status == Status::ok);
  CHECK(results.cell("batch", "maskless").status == Status::wrong);
  CHECK_THROWS_AS(results.comparison("batch", "maskless"), Error);
  CHECK(results.exit_status() == 1);
}

TEST_CASE("the check compares logits on the baseline's tokens") {
  const auto pipeline = llm_pipeline({.sampling = {.temperature = 1}, .max_new_tokens = 6});
  // Wraps the pipeline so that a backend can draw other tokens, or compute other logits.
  struct Altered : Pipeline {
    struct Run : Trial {
      Outputs run(Lap& lap) override {
        if (params.get("redraw", false)) {
          at::rand({1}, lap.generator());
        }
        Outputs outputs = inner->run(lap);
        if (params.get("shift", false) && lap.checking()) {
          outputs.at("logits").select(-1, 0).add_(0.1);
        }
        return outputs;
      }
      std::optional<std::string> check(const CheckContext& context) override {
        CHECK(context.outputs.at("tokens").equal(context.baseline.at("tokens")) !=
              params.get("redraw", false));
        return inner->check(context);
      }
      std::unique_ptr<Trial> inner;
      Params params;
    };
    explicit Altered(std::shared_ptr<Pipeline> pipeline) : inner(std::move(pipeline)) {}
    void load(const LoadContext& context) override { inner->load(context); }
    std::unique_ptr<Trial> bind(const Cell& cell) override {
      auto run = std::make_unique<Run>();
      run->inner = inner->bind(cell);
      run->params = cell.workload.params;
      return run;
    }
    std::shared_ptr<Pipeline> inner;
  };
  const Results results = Study("llm", {.rounds = 1, .console = false})
                              .pipeline(std::make_shared<Altered>(pipeline))
                              .backends({"default", "redraw=on", "shift=on"})
                              .workload("two", {"a", "bcd"})
                              .run();
  CHECK(results.cell("two", "redraw=on").status == Status::ok);
  CHECK(results.cell("two", "shift=on").status == Status::wrong);
}

TEST_CASE("a damaged safetensors header is refused, or names only bytes of the file") {
  const std::string header =
      R"({"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[2,3],"data_offsets":[8,32]}})";
  std::mt19937_64 random(0);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const std::string text = trial == 0 ? header : mutated(header, random);
    std::string start(8, '\0');
    start[0] = static_cast<char>(text.size());
    start += text;
    try {
      for (const auto& [name, tensor] :
           torchlap::detail::parse_safetensors_header(start, start.size() + 32, "file")) {
        REQUIRE(
            (tensor.offset >= start.size() && tensor.offset + tensor.bytes <= start.size() + 32));
      }
      ++accepted;
    } catch (const InputError& error) {
      REQUIRE((trial > 0 && std::string(error.what()).starts_with("file")));
    }
  }
  CHECK(accepted > 100);
}

TEST_CASE("a damaged tokenizer is refused, or still encodes and decodes") {
  CHECK(parse_tokenizer(kTinyTokenizer, "file")->encode("aab ab<s> b") == Tokens{0, 3, 4, 9, 1});
  std::mt19937_64 random(0);
  for (int trial = 0; trial < 3000; ++trial) {
    try {
      const auto tokenizer = parse_tokenizer(mutated(std::string(kTinyTokenizer), random), "file");
      const Tokens tokens = tokenizer->encode("aab \xff ab<s> b");
      REQUIRE(tokenizer->decode(tokens).find('\xff') == std::string::npos);
    } catch (const InputError& error) {
      REQUIRE_THAT(error.what(), ContainsSubstring("file"));
    }
  }
}

TEST_CASE("every form of prompt file gives the same prompts") {
  const auto [name, bytes] = GENERATE(table<std::string, std::string>(
      {{"p.txt", "\xEF\xBB\xBF[one]\r\n\r\n \t\r\ntwo"},
       {"p.txt", R"({"prompt": "[one]"})"
                 "\n"
                 R"({"Text": "two"})"},
       {"p.JSONL", "\"[one]\"\n\n\"two\"\n"},
       {"p.jsonl", R"({"question": "[one]", "answer": "1"})"
                   "\n"
                   R"({"question": "two", "answer": 2})"},
       {"p.json", R"({"prompts": ["[one]", "two"]})"},
       {"p.json",
        R"([{"conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "[one]"}]},
                     {"conversations": []}, {"messages": [{"role": "user", "content": "two"}]}])"}}));
  CAPTURE(bytes);
  const std::vector<Prompt> prompts = prompts_in(name, bytes);
  REQUIRE(prompts.size() == 2);
  CHECK(prompts[0].text == "[one]");
  CHECK(prompts[1].text == "two");
}

TEST_CASE("a bad prompt file is named with its line") {
  CHECK_THROWS_WITH(prompts_in("p.txt", "My prompts\n{\"prompt\": \"a\"}\n"),
                    ContainsSubstring("p.txt:1: not valid JSON"));
  CHECK_THROWS_WITH(prompts_in("p.jsonl", "\"a\"\n\n{\"id\": 1}"),
                    ContainsSubstring("p.jsonl:3: expected text"));
  CHECK_THROWS_WITH(prompts_in("p.json", "[\"a\",\n{\"prompt\": 1}]"),
                    ContainsSubstring("record 2: the prompt is 1"));
  CHECK_THROWS_WITH(prompts_in("p.json", "[\n{\"prompt\": \"a\"}\n"),
                    ContainsSubstring("not valid JSON"));
  CHECK_THROWS_WITH(prompts_in("p.txt", "\n"), ContainsSubstring("no prompts"));
}
