#include <set>

#include "core/files.hpp"
#include "models/llm/decoding.hpp"
#include "serving.hpp"
#include "support/catch.hpp"
#include "torchlap/attention/conformance.hpp"
#include "torchlap/core/error.hpp"

using namespace torchlap;
using namespace torchlap::models;

namespace {

const LanguageModel& small_model() {
  static const LanguageModel model = [] {
    LanguageModel loaded({});
    loaded.load_weights(at::kCPU, at::kFloat, 0);
    return loaded;
  }();
  return model;
}

/// Its frequencies change for sequences of more than 12 tokens.
LanguageModel longrope_model() {
  const torchlap::detail::TemporaryFolder folder;
  torchlap::detail::write_file(folder.path() / "config.json", R"({
    "model_type": "phi3", "vocab_size": 256, "hidden_size": 32, "intermediate_size": 48,
    "num_hidden_layers": 2, "num_attention_heads": 2, "partial_rotary_factor": 0.5,
    "max_position_embeddings": 64, "original_max_position_embeddings": 12, "sliding_window": 9,
    "rope_scaling": {"type": "longrope", "short_factor": [1, 1, 2, 2], "long_factor": [3, 4, 5, 6]}
  })");
  LanguageModel model({.name = folder.path().string(), .random_weights = true});
  model.load_weights(at::kCPU, at::kFloat, 0);
  return model;
}

Requests forked_requests() {
  return {{{small_model().passage(10), 7},
           {small_model().passage(8), 5},
           {small_model().passage(3, 9), 9}},
          3};
}

/// Keeps the work and runs it again, so that only the memory it was given carries anything over.
class RerunGraph : public Graph {
 public:
  RerunGraph(std::function<void()> work, std::int64_t& replays)
      : work_(std::move(work)), replays_(replays) {}
  void replay() override {
    ++replays_;
    work_();
  }

 private:
  std::function<void()> work_;
  std::int64_t& replays_;
};

GraphCapturer rerunning(std::int64_t& replays) {
  return [&](const std::function<void()>& work) {
    return std::make_unique<RerunGraph>(work, replays);
  };
}

}  // namespace

TEST_CASE("sampled forks diverge, and each has the logits that a padded batch gives its tokens") {
  const attention::Scope scope(testing::kernel_named(GENERATE("paged", "flash_varlen", "math")));
  const Requests requests = forked_requests();
  const auto served =
      testing::serve(small_model(), requests, {.blocks = GENERATE(6, 64), .block_size = 4},
                     {.sampling = {.temperature = 1}});
  CHECK(std::set(served.tokens.begin(), served.tokens.end()).size() == 9);

  const DenseCache cache = make_dense_cache(small_model().decoder(), 4, 20);
  const auto padded = testing::serve_with(
      small_model(), requests, [&](Service& service) { serve_padded(service, cache); }, {},
      served.outputs.at("tokens"));
  CHECK(compare_outputs(served.outputs, padded.outputs, at::kFloat) == std::nullopt);
}

TEST_CASE("decode steps in pieces over fixed buffers give the same tokens") {
  std::int64_t replays = 0;
  const DecodeGraphs graphs(small_model().decoder(), powers_of_two(6), rerunning(replays));
  const Requests requests = forked_requests();
  CHECK(graphs.covers(8));
  CHECK_FALSE(graphs.covers(9));
  CHECK(testing::serve(small_model(), requests, {.blocks = 64, .block_size = 4}, {}, &graphs)
            .tokens == testing::tokens_alone(small_model(), requests));
  CHECK(replays == 4 * 5);  // four steps have at most 8 sequences, and 4 layers make 5 pieces
}

TEST_CASE("a padded batch decodes the same from graphs that store its keys and values") {
  const Decoder& decoder = small_model().decoder();
  const Decoding decoding(decoder, {small_model().passage(9), small_model().passage(4, 20)}, 5);
  const DenseCache cache = make_dense_cache(decoder, 2, decoding.cache_length());
  const DenseCache other = make_dense_cache(decoder, 2, decoding.cache_length());
  std::int64_t replays = 0;
  const DenseGraphs graphs(decoder, other, rerunning(replays));
  for (std::int64_t step = 0; step < 5; ++step) {
    const at::Tensor logits = decoding.logits(step, cache);
    CHECK(decoding.logits(step, other, &graphs).allclose(logits, 1e-5, 1e-5));
    decoding.set(step, logits.argmax(1));
  }
  CHECK(replays == 4 * 5);
}

TEST_CASE("with LongRoPE, the engine gives the logits of padded batches") {
  const attention::Scope scope(testing::kernel_named(GENERATE("paged", "math")));
  const LanguageModel model = longrope_model();
  // All begin alike. One stays short, one is long, and two become so, the last as it forks.
  const Requests requests{{{model.passage(9), 4},
                           {model.passage(14), 5},
                           {model.passage(10), 7},
                           {model.passage(12), 3}},
                          2};
  const std::int64_t blocks = GENERATE(6, 64);
  const std::int64_t batch_tokens = GENERATE(5, 512);
  std::int64_t replays = 0;
  const DecodeGraphs graphs(model.decoder(), powers_of_two(8), rerunning(replays));
  const auto served = testing::serve(model, requests, {blocks, 4, batch_tokens},
                                     {.sampling = {.temperature = 1}}, &graphs);
  CHECK(replays > 0);
  CHECK((blocks == 6 || served.counts.shared_tokens > 0));

  const DenseCache cache = make_dense_cache(model.decoder(), 4, 21);
  const auto padded = testing::serve_with(
      model, requests, [&](Service& service) { serve_padded(service, cache); }, {},
      served.outputs.at("tokens"));
  CHECK(compare_outputs(served.outputs, padded.outputs, at::kFloat) == std::nullopt);
}

TEST_CASE("with LongRoPE, graphs decode every step but the one that computes the cache again") {
  const LanguageModel model = longrope_model();
  const Decoding decoding(model.decoder(), {model.passage(11), model.passage(4, 20)}, 5);
  const DenseCache cache = make_dense_cache(model.decoder(), 2, decoding.cache_length());
  std::int64_t replays = 0;
  const DenseGraphs graphs(model.decoder(), cache, rerunning(replays));
  for (std::int64_t step = 0; step < 5; ++step) {
    const at::Tensor uncached = decoding.logits(step, {});
    CHECK(decoding.logits(step, cache, &graphs).allclose(uncached, 1e-4, 1e-4));
    decoding.set(step, uncached.argmax(1));
  }
  CHECK(replays == 3 * 3);  // steps 1, 3 and 4, and 2 layers make 3 pieces
}

TEST_CASE("arrival gaps have the mean and the spread that rate and burstiness set") {
  const double burstiness = GENERATE(0.25, 1.0, 4.0);
  const Requests requests = make_requests(
      {.samples = 20'000, .prompt_length = 1, .request_rate = 50, .burstiness = burstiness},
      small_model(), 0);
  std::vector<double> arrivals(requests.all.size());
  std::ranges::transform(requests.all, arrivals.begin(),
                         [](const Request& request) { return request.arrival.count(); });
  const at::Tensor gaps = at::tensor(arrivals, at::kDouble).diff() * 50;
  CHECK(gaps.mean().item<double>() == Approx(1).epsilon(0.05));
  CHECK(gaps.var().item<double>() == Approx(1 / burstiness).epsilon(0.1));
}

TEST_CASE("every seed offers the rate that was asked for") {
  const double burstiness = GENERATE(1e-300, 0.25, 1.0);
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const Requests requests = make_requests(
        {.samples = 21, .prompt_length = 1, .request_rate = 100, .burstiness = burstiness},
        small_model(), seed);
    CHECK(requests.all.front().arrival.count() == 0);
    CHECK(requests.all.back().arrival.count() == Approx(0.2));
    CHECK(std::ranges::is_sorted(requests.all, {}, &Request::arrival));
  }
}

TEST_CASE("a given prompt generates as much as it states, or as its answer has") {
  const std::vector<Prompt> prompts{{"a", "four", 2},
                                    {std::string(2048, 'x')},
                                    {"b", "four"},
                                    {""},
                                    {std::string(2045, 'x'), "four"}};
  const Requests requests = make_requests({.prompts = prompts}, small_model(), 0);
  REQUIRE(requests.all.size() == 3);
  CHECK(requests.all[0].output_tokens == 2);
  CHECK(requests.all[1].output_tokens == 4);
  CHECK(requests.all[2].output_tokens == 3);
  CHECK(requests.passed_over == 2);
  CHECK_THROWS_AS(make_requests({.prompts = prompts, .samples = 4}, small_model(), 0), InputError);
}

TEST_CASE("the paged kernel is attention") {
  const attention::Conformance result =
      attention::check_conformance(paged_kernel(), {.support = {.dtypes = {at::kFloat}}});
  INFO(result.to_string());
  CHECK(result.ok());
}
