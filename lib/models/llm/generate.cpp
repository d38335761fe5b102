#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>

#include "models/llm/decoding.hpp"
#include "models/llm/language_model.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::models {

std::vector<Generation> generate(const LlmOptions& llm, const std::vector<std::string>& prompts,
                                 const GenerateOptions& options) {
  const c10::InferenceMode inference;
  require_valid(llm.sampling);
  LanguageModel model(llm.checkpoint);
  std::vector<Tokens> inputs(prompts.size());
  std::ranges::transform(prompts, inputs.begin(),
                         [&](const std::string& prompt) { return model.encode(prompt); });
  const std::int64_t steps = tokens_to_generate(inputs, llm, model.config());
  model.load_weights(options.device, options.dtype.value_or(default_dtype(options.device)),
                     options.seed);

  const Decoding decoding(model.decoder(), inputs, steps);
  const DenseCache cache =
      make_dense_cache(model.decoder(), decoding.batch(), decoding.cache_length());
  at::Generator generator = at::globalContext().defaultGenerator(options.device).clone();
  generator.set_current_seed(options.seed);

  std::vector<Generation> generations(prompts.size());
  const auto ended = [&](const Generation& generation) {
    return options.stop_at_eos && !generation.output_ids.empty() &&
           model.is_end(generation.output_ids.back());
  };
  for (std::int64_t step = 0; step < steps && !std::ranges::all_of(generations, ended); ++step) {
    const at::Tensor tokens =
        choose_tokens(decoding.logits(step, cache), llm.sampling, generator).cpu();
    decoding.set(step, tokens);
    for (std::int64_t row = 0; row < decoding.batch(); ++row) {
      if (!ended(generations[row])) {
        generations[row].output_ids.push_back(tokens[row].item<std::int64_t>());
      }
    }
  }
  for (std::size_t row = 0; row < generations.size(); ++row) {
    Generation& generation = generations[row];
    generation.prompt_ids = inputs[row];
    generation.text =
        model.decode(std::span(generation.output_ids)
                         .first(generation.output_ids.size() - (ended(generation) ? 1 : 0)));
  }
  return generations;
}

}  // namespace torchlap::models
