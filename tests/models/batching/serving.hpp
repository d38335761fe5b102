#pragma once

#include <ATen/ATen.h>

#include "models/batching/engine.hpp"
#include "models/llm/decoding.hpp"
#include "timing/lap_log.hpp"
#include "torchlap/attention/scope.hpp"

namespace torchlap::testing {

inline attention::Kernel kernel_named(const std::string& name) {
  return name == "paged" ? models::paged_kernel() : attention::find_kernel(name).value();
}

/// Each sequence's greedy tokens, with no other sequence beside it.
inline std::vector<models::Tokens> tokens_alone(const models::LanguageModel& model,
                                                const models::Requests& requests) {
  std::vector<models::Tokens> all;
  for (const models::Request& request : requests.all) {
    const models::Decoding decoding(model.decoder(), {request.prompt}, request.output_tokens);
    const auto cache = models::make_dense_cache(model.decoder(), 1, decoding.cache_length());
    models::Tokens tokens(request.output_tokens);
    for (std::int64_t step = 0; step < request.output_tokens; ++step) {
      const at::Tensor token = decoding.logits(step, cache).argmax(-1);
      decoding.set(step, token);
      tokens[step] = token.item<std::int64_t>();
    }
    all.insert(all.end(), requests.returns, tokens);
  }
  return all;
}

struct Served {
  Outputs outputs;
  std::vector<models::Tokens> tokens;
  models::SchedulerCounts counts;
};

/// One checked run of `engine`.
inline Served serve_with(const models::LanguageModel& model, const models::Requests& requests,
                         const std::function<void(models::Service&)>& engine,
                         const models::BatchingOptions& options = {},
                         const at::Tensor& forced = {}) {
  detail::LapLog log(c10::Stream(c10::Stream::DEFAULT, model.decoder().options().device()), 0);
  log.clear(detail::LapLog::Stages::untimed);
  log.begin_run(true);
  Lap lap(log);
  models::Service service(model, options, requests, lap, forced);
  engine(service);
  Served served{service.finish()};
  for (const at::Tensor& row : served.outputs.at("tokens").unbind()) {
    const auto* first = row.const_data_ptr<std::int64_t>();
    served.tokens.emplace_back(first, std::find(first, first + row.numel(), -1));
  }
  return served;
}

inline Served serve(const models::LanguageModel& model, const models::Requests& requests,
                    const models::SchedulerOptions& scheduler,
                    const models::BatchingOptions& options = {},
                    const models::DecodeGraphs* graphs = nullptr) {
  const models::PagedCache cache(model.decoder(), scheduler.blocks, scheduler.block_size);
  models::SchedulerCounts counts;
  Served served = serve_with(
      model, requests,
      [&](models::Service& service) {
        counts = models::serve_continuously(service, scheduler, cache, graphs);
      },
      options);
  served.counts = counts;
  return served;
}

}  // namespace torchlap::testing
