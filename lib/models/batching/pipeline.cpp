#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <numeric>

#include "models/batching/engine.hpp"
#include "models/llm/decoding.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::models {
namespace {

constexpr std::int64_t kMaxEngineSetting = std::int64_t{1} << 24U;
constexpr std::int64_t kMaxDefaultBlocks = 4096;
constexpr std::int64_t kMaxGraphTokens = 512;

std::int64_t engine_setting(const Params& params, const char* name, std::int64_t fallback) {
  const auto value = params.get(name, fallback);
  if (value < 1 || value > kMaxEngineSetting) {
    throw InputError(
        fmt::format("{} is {}, and must be from 1 to {}", name, value, kMaxEngineSetting));
  }
  return value;
}

struct Server {
  BatchingOptions options;
  std::shared_ptr<LanguageModel> model{};
  Requests requests{};
  /// What the pool may take when its size is not given.
  std::int64_t spare_bytes = 0;
};

SchedulerOptions scheduler_options(const Server& server, const Params& params) {
  SchedulerOptions options;
  options.block_size = engine_setting(params, "block_size", options.block_size);
  options.batch_tokens = engine_setting(params, "max_batch_tokens", options.batch_tokens);
  options.share_prefixes = params.get("prefix_sharing", options.share_prefixes);
  std::int64_t total = 0;
  const Request* largest = server.requests.all.data();
  for (const Request& request : server.requests.all) {
    total += server.requests.returns *
             blocks_needed(std::ssize(request.prompt), request.output_tokens, options.block_size);
    if (std::ssize(request.prompt) + request.output_tokens >
        std::ssize(largest->prompt) + largest->output_tokens) {
      largest = &request;
    }
  }
  const std::int64_t affordable =
      server.spare_bytes / (options.block_size * cache_bytes_per_token(server.model->decoder()));
  const std::int64_t least =
      blocks_needed(std::ssize(largest->prompt), largest->output_tokens, options.block_size);
  options.blocks = engine_setting(
      params, "num_blocks", std::max(least, std::min({total, affordable, kMaxDefaultBlocks})));
  require_fits_pool(std::ssize(largest->prompt), largest->output_tokens, options);
  return options;
}

void record_counts(const SchedulerCounts& counts, Lap& lap) {
  lap.record("steps", {static_cast<double>(counts.steps), "", Better::lower});
  lap.record("evictions", {static_cast<double>(counts.evictions), "", Better::lower});
  lap.record("peak_blocks", {static_cast<double>(counts.peak_blocks), "", Better::lower});
  lap.record("prefix_hit_rate",
             {static_cast<double>(counts.shared_tokens) / static_cast<double>(counts.prompt_tokens),
              "", Better::higher});
}

/// transformers' engine has these settings, and this one has nothing for them to change.
std::vector<std::string> unapplied_settings(const Params& params) {
  std::vector<std::string> warnings;
  if (params.get("use_async", false)) {
    warnings.emplace_back("use_async does not apply: a step is prepared when the last has ended");
  }
  if (params.get("block_table", std::int64_t{-1}) >= 0) {
    warnings.emplace_back("block_table does not apply: the backend decides how blocks are read");
  }
  return warnings;
}

/// Says how the requests that were served fall short of those that were asked for.
void record_shortfalls(const Requests& requests, std::int64_t context, CellResult& result) {
  if (requests.passed_over > 0) {
    result.metrics["prompts_passed_over"] = {static_cast<double>(requests.passed_over)};
    result.warnings.emplace_back(
        fmt::format("{} prompts were passed over, being empty or past the context length",
                    requests.passed_over),
        "unusable_prompts");
  }
  std::int64_t cut = 0;
  std::int64_t kept = 0;
  std::int64_t lost = 0;
  for (const Request& request : requests.all) {
    if (request.cut_tokens > 0) {
      ++cut;
      kept += request.output_tokens;
      lost += request.cut_tokens;
    }
  }
  if (cut > 0) {
    result.metrics["outputs_cut"] = {static_cast<double>(cut)};
    result.warnings.emplace_back(
        fmt::format(
            "the context length of {} cut {} of {} outputs short, to {} of the {} tokens asked for",
            context, cut, requests.all.size(), kept, kept + lost),
        "cut_outputs");
  }
}

class ServingTrial : public Trial {
 public:
  ServingTrial(const Server& server, const Cell& cell)
      : server_(server), unapplied_(unapplied_settings(cell.workload.params)) {
    const Params& params = cell.workload.params;
    const bool compile = params.get("compile", false);
    if (params.contains("padded_batch")) {
      use_padded_batches(
          cell, std::min(engine_setting(params, "padded_batch", 1), server.requests.sequences()));
    } else {
      use_engine(cell, scheduler_options(server, params), compile && supports_graphs(cell.device));
    }
    if (compile) {
      compile_note_ = graphs_ ? "decode steps are replayed from graphs"
                              : fmt::format("does not apply {}", params.contains("padded_batch")
                                                                     ? "to padded batches"
                                                                     : "on " + cell.device.str());
    }
  }

  Outputs run(Lap& lap) override { return serve(lap, {}); }

  std::optional<std::string> check(const CheckContext& context) override {
    return check_logits(context,
                        [&](const at::Tensor& tokens) { return serve(context.lap, tokens); });
  }

  void probe(const ProbeContext& context) override {
    CellResult& result = context.result;
    const Requests& requests = server_.requests;
    const double prompt_tokens = std::accumulate(
        requests.all.begin(), requests.all.end(), 0.0, [](double sum, const Request& request) {
          return sum + static_cast<double>(request.prompt.size());
        });
    if (const auto tokens = result.metric("tokens");
        tokens && server_.options.traffic.stop_at_eos) {
      result.identity.set("work.tokens", *tokens);  // where an output ends is left to chance
    }
    result.metrics["prompt_tokens"] = {prompt_tokens};
    result.metrics["weight_bytes"] = {static_cast<double>(server_.model->weight_bytes()), "bytes"};
    result.metrics.insert(sizes_.begin(), sizes_.end());
    if (!compile_note_.empty()) {
      result.notes["compile"] = compile_note_;
      result.metrics["compiled"] = {graphs_ ? 1.0 : 0.0};
    }
    std::ranges::copy(unapplied_, std::back_inserter(result.warnings));
    std::ranges::copy(server_.model->config().warnings, std::back_inserter(result.warnings));
    record_shortfalls(requests, server_.model->config().context, result);
  }

 private:
  void use_padded_batches(const Cell& cell, std::int64_t rows) {
    const std::int64_t capacity =
        server_.requests.longest_prompt() + server_.requests.longest_output();
    const auto cache = *cell.shared<DenseCache>(
        [&] { return make_dense_cache(server_.model->decoder(), rows, capacity); },
        std::to_string(rows));
    engine_ = [cache](Service& service) { serve_padded(service, cache); };
  }

  void use_engine(const Cell& cell, const SchedulerOptions& options, bool with_graphs) {
    const Decoder& decoder = server_.model->decoder();
    const auto cache = *cell.shared<PagedCache>(
        [&] { return PagedCache(decoder, options.blocks, options.block_size); },
        fmt::format("{}x{}", options.blocks, options.block_size));
    if (with_graphs) {
      graphs_ = std::make_unique<DecodeGraphs>(
          decoder,
          powers_of_two(
              std::min({server_.requests.sequences(), options.batch_tokens, kMaxGraphTokens})),
          graph_capturer(cell.device));
    }
    sizes_["num_blocks"] = {static_cast<double>(options.blocks)};
    engine_ = [this, options, cache](Service& service) {
      record_counts(serve_continuously(service, options, cache, graphs_.get()), service.lap());
    };
  }

  Outputs serve(Lap& lap, const at::Tensor& forced) const {
    Service service(*server_.model, server_.options, server_.requests, lap, forced);
    engine_(service);
    return service.finish();
  }

  const Server& server_;
  std::vector<std::string> unapplied_;
  std::unique_ptr<DecodeGraphs> graphs_;
  std::function<void(Service&)> engine_;
  std::map<std::string, Metric> sizes_;
  std::string compile_note_;
};

/// What was taken from the prompts, wherever and in whatever form they were stored.
std::string requests_text(const Requests& requests) {
  std::string text;
  for (const Request& request : requests.all) {
    text += fmt::format("{}: {};", fmt::join(request.prompt, " "), request.output_tokens);
  }
  return text;
}

bool has_traffic_axis(const Workload& workload) {
  constexpr std::array kNames{"samples", "prompt_length", "max_new_tokens", "request_rate"};
  return std::ranges::any_of(kNames,
                             [&](const char* name) { return workload.point.contains(name); });
}

/// With the same model, and the requests that the cell's axes ask for.
Server server_at_point(Server server, const Cell& cell) {
  const Params& point = cell.workload.point;
  const Params& params = cell.workload.params;
  Traffic& traffic = server.options.traffic;
  if (point.contains("samples")) {
    traffic.samples = engine_setting(params, "samples", 1);
  }
  if (traffic.prompts.empty() && point.contains("prompt_length")) {
    traffic.prompt_length = engine_setting(params, "prompt_length", 1);
  }
  if (point.contains("max_new_tokens")) {
    traffic.max_new_tokens = engine_setting(params, "max_new_tokens", 1);
  }
  if (point.contains("request_rate")) {
    traffic.request_rate = params.get<double>("request_rate");
  }
  server.requests = make_requests(traffic, *server.model, cell.seed);
  return server;
}

class BatchingPipeline : public Pipeline {
 public:
  explicit BatchingPipeline(BatchingOptions options) : server_{std::move(options)} {}

  void load(const LoadContext& context) override {
    require_valid(server_.options.sampling);
    server_.model = std::make_shared<LanguageModel>(server_.options.checkpoint);
    LanguageModel& model = *server_.model;
    server_.requests = make_requests(server_.options.traffic, model, context.seed);
    model.load_weights(context.device, context.dtype, context.seed);
    server_.spare_bytes = available_memory(context.device) / 2;
    for (const Workload& workload : context.workloads) {
      // On a copy, since to check a parameter is not to use it.
      if (!has_traffic_axis(workload)) {
        scheduler_options(server_, Params().update(workload.params));
      }
    }
    model.record_files(context);
    if (!server_.options.traffic.prompts.empty()) {
      context.record_input("prompt_file", {}, requests_text(server_.requests));
    }
  }

  std::shared_ptr<Pipeline> unloaded_copy() const override {
    return batching_pipeline(server_.options);
  }

  std::unique_ptr<Trial> bind(const Cell& cell) override {
    if (!has_traffic_axis(cell.workload)) {
      return std::make_unique<ServingTrial>(server_, cell);
    }
    const auto server = cell.shared<Server>([&] { return server_at_point(server_, cell); });
    return std::make_unique<ServingTrial>(*server, cell);
  }

 private:
  Server server_;
};

}  // namespace

std::shared_ptr<Pipeline> batching_pipeline(BatchingOptions options) {
  return std::make_shared<BatchingPipeline>(std::move(options));
}

}  // namespace torchlap::models
