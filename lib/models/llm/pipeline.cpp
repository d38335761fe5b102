#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "checks/evidence.hpp"
#include "core/unicode.hpp"
#include "models/llm/decoding.hpp"
#include "models/llm/language_model.hpp"
#include "timing/device_ops.hpp"
#include "torchlap/core/error.hpp"

namespace torchlap::models {
namespace {

constexpr std::int64_t kMaxBuiltInBatch = 4096;
constexpr std::int64_t kShortPrompt = 128;
constexpr std::int64_t kLongPrompt = 8192;
/// The logits of every step could take more memory than the model.
constexpr std::int64_t kCheckedSteps = 32;

/// What the backends of one workload share.
struct SharedBatch {
  Decoding decoding;
  std::int64_t prompt_tokens;
  /// Over all rows and decode steps.
  double attended_bytes;
};

class LlmTrial : public Trial {
 public:
  LlmTrial(const LanguageModel& model, const Sampling& sampling, std::shared_ptr<SharedBatch> batch,
           const Cell& cell, std::string input_key)
      : model_(model),
        sampling_(sampling),
        batch_(std::move(batch)),
        decoding_(batch_->decoding),
        input_key_(std::move(input_key)) {
    if (cell.workload.params.get("kv_cache", true)) {
      cache_ = *cell.shared<DenseCache>([&] {
        return make_dense_cache(model.decoder(), decoding_.batch(), decoding_.cache_length());
      });
    }
    optimized_ =
        !cache_.empty() && (!cell.backend.attention || cell.backend.attention->name != "math");
    if (cell.workload.params.get("compile", false)) {
      compile(cell.device);
    }
  }

  Outputs run(Lap& lap) override { return decode(lap, {}); }

  std::optional<std::string> check(const CheckContext& context) override {
    if (context.evidence != nullptr && model_.has_tokenizer()) {
      context.evidence->detokenize = [this](auto tokens) { return model_.decode(tokens); };
    }
    return check_logits(context,
                        [&](const at::Tensor& tokens) { return decode(context.lap, tokens); });
  }

  std::string input_key() const override { return input_key_; }

  void probe(const ProbeContext& context) override {
    CellResult& result = context.result;
    result.notes["optimized"] = optimized_ ? "true" : "false";
    result.metrics["prompt_tokens"] = {static_cast<double>(batch_->prompt_tokens)};
    result.metrics["weight_bytes"] = {static_cast<double>(model_.weight_bytes()), "bytes"};
    if (!compile_note_.empty()) {
      result.notes["compile"] = compile_note_;
      result.metrics["compiled"] = {graphs_ ? 1.0 : 0.0};
    }
    std::ranges::copy(model_.config().warnings, std::back_inserter(result.warnings));
    for (const StageTime& stage : result.stages) {
      if (stage.name == "prefill") {
        result.metrics["time_to_first_token"] = {stage.seconds, "s", Better::lower};
      } else if (stage.name == "decode" && stage.seconds > 0) {
        const double step = stage.seconds / static_cast<double>(decoding_.new_tokens() - 1);
        result.metrics["time_per_token"] = {step, "s", Better::lower};
        result.metrics["decode_bytes_per_second"] = {bytes_per_step() / step, "bytes/s",
                                                     Better::higher};
      }
    }
  }

 private:
  void compile(at::Device device) {
    if (cache_.empty() || !supports_graphs(device)) {
      compile_note_ = "does not apply " + (cache_.empty() ? "with no cache" : "on " + device.str());
      return;
    }
    graphs_.emplace(model_.decoder(), cache_, graph_capturer(device));
    compile_note_ = "decode steps are replayed from graphs";
  }

  /// With `forced` tokens, [batch, new tokens], those are fed back in place of the chosen ones.
  Outputs decode(Lap& lap, const at::Tensor& forced) const {
    const std::int64_t steps = decoding_.new_tokens();
    const bool checking = lap.checking() || forced.defined();
    std::vector<at::Tensor> kept;
    // A timer that records the whole run cannot record a replay.
    const DenseGraphs* graphs =
        graphs_ && !detail::ops_for(lap.device()).is_capturing() ? &*graphs_ : nullptr;
    const auto advance = [&](std::int64_t step) {
      const at::Tensor logits = decoding_.logits(step, cache_, graphs);
      decoding_.set(step, forced.defined() ? forced.select(1, step)
                                           : choose_tokens(logits, sampling_, lap.generator()));
      if (checking && (step % (1 + (steps - 1) / kCheckedSteps) == 0 || step == steps - 1)) {
        kept.push_back(logits);
      }
    };
    {
      const auto stage = lap.stage("prefill");
      advance(0);
      lap.count("prefill_tokens", static_cast<double>(batch_->prompt_tokens));
    }
    if (steps > 1) {
      const auto stage = lap.stage("decode");
      for (std::int64_t step = 1; step < steps; ++step) {
        advance(step);
      }
      lap.count("decode_tokens", static_cast<double>(decoding_.batch() * (steps - 1)));
    }
    lap.count("tokens", static_cast<double>(decoding_.batch() * steps));
    Outputs outputs{{"tokens", decoding_.output()}};
    if (checking) {
      outputs["logits"] = at::stack(kept, 1);
    }
    return outputs;
  }

  /// The least that the average decode step reads: the weights, and the cache that it attends to.
  double bytes_per_step() const {
    const auto steps = static_cast<double>(decoding_.new_tokens() - 1);
    return static_cast<double>(model_.decoder().step_bytes()) +
           (cache_.empty() ? 0 : batch_->attended_bytes / steps);
  }

  const LanguageModel& model_;
  Sampling sampling_;
  std::shared_ptr<SharedBatch> batch_;
  const Decoding& decoding_;
  std::string input_key_;
  DenseCache cache_;
  std::optional<DenseGraphs> graphs_;
  std::string compile_note_;
  bool optimized_ = false;
};

class LlmPipeline : public Pipeline {
 public:
  explicit LlmPipeline(LlmOptions options) : options_(std::move(options)) {}

  void load(const LoadContext& context) override {
    require_valid(options_.sampling);
    model_.emplace(options_.checkpoint);
    require_some_room(context.workloads);
    model_->load_weights(context.device, context.dtype, context.seed);
    model_->record_files(context);
    for (const Workload& workload : context.workloads) {
      own_params_[workload.name + workload.point.to_string()] = Params().update(workload.params);
    }
  }

  std::shared_ptr<Pipeline> unloaded_copy() const override { return llm_pipeline(options_); }

  std::unique_ptr<Trial> bind(const Cell& cell) override {
    auto batch = cell.shared<SharedBatch>([&] {
      const std::vector<Tokens> prompts = prompts_of(cell.workload);
      const std::int64_t new_tokens = tokens_to_generate(prompts, options_, model_->config());
      std::int64_t tokens = 0;
      double attended = 0;
      for (const Tokens& prompt : prompts) {
        tokens += std::ssize(prompt);
        attended += attended_cache_bytes(model_->decoder(), std::ssize(prompt), new_tokens);
      }
      return SharedBatch{Decoding(model_->decoder(), prompts, new_tokens), tokens, attended};
    });
    return std::make_unique<LlmTrial>(*model_, options_.sampling, std::move(batch), cell,
                                      input_key_of(cell.workload));
  }

 private:
  std::vector<Tokens> prompts_of(const Workload& workload) const {
    if (workload.prompts.empty()) {
      return built_in_prompts(workload.params);
    }
    std::vector<Tokens> prompts(workload.prompts.size());
    std::ranges::transform(workload.prompts, prompts.begin(),
                           [&](const std::string& text) { return model_->encode(text); });
    return prompts;
  }

  /// The number of built-in prompts, and the length of the longest.
  std::pair<std::int64_t, std::int64_t> built_in_sizes(const Params& params) const {
    const std::int64_t context = model_->config().context;
    const std::int64_t limit = std::min(options_.max_length.value_or(context), context);
    // With only a limit on the whole, half of it is left to generate.
    const bool is_long = params.get("long_context", false);
    const std::int64_t left = is_long && !options_.max_length ? kDefaultNewTokens : limit / 2;
    const auto longest = params.get(
        "prompt_length", std::clamp(limit - options_.max_new_tokens.value_or(left), std::int64_t{1},
                                    is_long ? kLongPrompt : kShortPrompt));
    return {params.get<std::int64_t>("batch", 1), longest};
  }

  std::string input_key_of(const Workload& workload) const {
    const auto own = own_params_.find(workload.name + workload.point.to_string());
    if (!workload.prompts.empty() || own == own_params_.end()) {
      return "";
    }
    const auto sizes = built_in_sizes(workload.params);
    return sizes == built_in_sizes(own->second) ? ""
                                                : fmt::format("{}x{}", sizes.first, sizes.second);
  }

  std::vector<Tokens> built_in_prompts(const Params& params) const {
    const std::int64_t context = model_->config().context;
    const auto [batch, longest] = built_in_sizes(params);
    if (batch < 1 || batch > kMaxBuiltInBatch) {
      throw InputError(
          fmt::format("the batch is {}, and must be from 1 to {}", batch, kMaxBuiltInBatch));
    }
    if (longest < 1 || longest > context) {
      throw InputError(fmt::format(
          "the prompt length is {}, and must be from 1 to the model's context length of {}",
          longest, context));
    }
    std::vector<Tokens> prompts(batch);
    for (std::int64_t row = 0; row < batch; ++row) {
      prompts[row] = model_->passage(longest - longest * row / batch, 17 * row);
    }
    return prompts;
  }

  void require_some_room(std::span<const Workload> workloads) const {
    std::string first_reason;
    for (const Workload& workload : workloads) {
      try {
        tokens_to_generate(prompts_of(workload), options_, model_->config());
        return;
      } catch (const InputError& error) {
        if (first_reason.empty()) {
          first_reason = fmt::format("no workload can run; in '{}', {}", shorten(workload.name, 40),
                                     error.what());
        }
      }
    }
    if (!first_reason.empty()) {
      throw InputError(first_reason);
    }
  }

  LlmOptions options_;
  std::optional<LanguageModel> model_;
  /// Each workload's, without a backend's laid over them.
  std::map<std::string, Params> own_params_;
};

}  // namespace

std::shared_ptr<Pipeline> llm_pipeline(LlmOptions options) {
  return std::make_shared<LlmPipeline>(std::move(options));
}

}  // namespace torchlap::models
