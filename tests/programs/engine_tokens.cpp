// engine_tokens FOLDER KERNEL...: prints the greedy tokens of some requests, generated one at a
// time and by the engine with eviction, sharing and chunking forced, each alone and all together.
#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>

#include <iostream>

#include "core/json.hpp"
#include "models/batching/serving.hpp"

int main(int argc, char** argv) {
  using namespace torchlap;
  const c10::InferenceMode inference;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  models::LanguageModel model({.name = arguments.at(0)});
  model.load_weights(at::kCPU, at::kFloat, 0);
  // Three begin alike, and any two of the longer ones outgrow a pool of 8 blocks of 4.
  const models::Requests requests{{{model.passage(11), 9},
                                   {model.passage(14), 7},
                                   {model.passage(3, 40), 10},
                                   {model.passage(12), 1},
                                   {model.passage(16, 20), 5}}};
  torchlap::detail::Json report{{"alone", testing::tokens_alone(model, requests)}};
  const std::map<std::string, models::SchedulerOptions> cases{{"eviction", {8, 4, 512, false}},
                                                              {"sharing", {64, 4, 512, true}},
                                                              {"chunking", {64, 4, 5, false}},
                                                              {"all", {7, 4, 7, true}}};
  for (const std::string& kernel : std::span(arguments).subspan(1)) {
    const attention::Scope scope(testing::kernel_named(kernel));
    for (const auto& [name, options] : cases) {
      const testing::Served served = testing::serve(model, requests, options);
      report["runs"].push_back({{"name", name},
                                {"tokens", served.tokens},
                                {"evictions", served.counts.evictions},
                                {"shared_tokens", served.counts.shared_tokens}});
    }
  }
  std::cout << report << '\n';
}
