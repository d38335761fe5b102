// llm_logits FOLDER STEPS PROMPT...: writes, for every CPU backend, the logits of a greedy batch to
// BACKEND.f32 as [steps, batch, vocabulary]. A cache's absence is the backend "uncached".
#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>

#include "core/files.hpp"
#include "models/llm/decoding.hpp"
#include "models/llm/language_model.hpp"
#include "torchlap/attention/scope.hpp"

int main(int argc, char** argv) {
  using namespace torchlap;
  const c10::InferenceMode inference;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  models::LanguageModel model({.name = arguments.at(0)});
  model.load_weights(at::kCPU, at::kFloat, 0);
  std::vector<models::Tokens> prompts(arguments.size() - 2);
  std::ranges::transform(std::span(arguments).subspan(2), prompts.begin(),
                         [&](const std::string& text) { return model.encode(text); });
  const models::Decoding decoding(model.decoder(), prompts, std::stoll(arguments.at(1)));

  for (const std::string backend : {"native", "math", "flash", "flash_varlen", "uncached"}) {
    const bool cached = backend != "uncached";
    const attention::Scope scope(*attention::find_kernel(cached ? backend : "native"));
    const auto cache = cached ? models::make_dense_cache(model.decoder(), decoding.batch(),
                                                         decoding.cache_length())
                              : models::DenseCache();
    std::string bytes;
    for (std::int64_t step = 0; step < decoding.new_tokens(); ++step) {
      const at::Tensor logits = decoding.logits(step, cache).contiguous();
      decoding.set(step, logits.argmax(-1));
      bytes.append(static_cast<const char*>(logits.const_data_ptr()), logits.nbytes());
    }
    torchlap::detail::write_file(backend + ".f32", bytes);
  }
}
