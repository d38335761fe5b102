#include <ATen/Parallel.h>
#include <fmt/format.h>
#include <unistd.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "model_flags.hpp"
#include "printable_lines.hpp"
#include "subcommands.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::command {
namespace {

struct GenerateFlags {
  models::LlmOptions llm;
  std::vector<std::string> prompts;
  std::string backend = "native";
  std::vector<std::string> libraries;
  std::string device = "auto";
  std::optional<std::string> dtype;
  std::optional<std::int64_t> threads;
  std::int64_t seed = 0;
  bool ignore_eos = false;
  bool json = false;
};

attention::Kernel chosen_kernel(const GenerateFlags& flags) {
  for (const std::string& library : flags.libraries) {
    load_library(library);
  }
  const Backend backend = parse_backend(flags.backend);
  if (!backend.attention || !backend.params.empty() || !backend.configurations.empty() ||
      !backend.environment.empty() || !backend.overrides.empty()) {
    throw InputError(fmt::format(
        "'{}' must be an attention kernel, with no parts but an operator's layout= and align=",
        flags.backend));
  }
  return *backend.attention;
}

/// A model can write any character, and a terminal would obey some of them.
std::string shown_text(const std::string& text) {
  return isatty(STDOUT_FILENO) == 0 ? text : printable_lines(text);
}

int print_generations(const GenerateFlags& flags) {
  if (flags.threads) {
    at::set_num_threads(static_cast<int>(*flags.threads));
  }
  const models::GenerateOptions options{
      .device = parse_device(flags.device),
      .dtype = flags.dtype ? std::optional(parse_dtype(*flags.dtype)) : std::nullopt,
      .seed = static_cast<std::uint64_t>(flags.seed),
      .stop_at_eos = !flags.ignore_eos};
  for (const std::string& warning : idle_model_flags(flags.llm.checkpoint, flags.llm.sampling)) {
    std::cerr << "warning: " << warning << '\n';
  }
  const attention::Scope scope(chosen_kernel(flags));
  for (const models::Generation& generation : models::generate(flags.llm, flags.prompts, options)) {
    using Json = nlohmann::ordered_json;
    const Json record{{"prompt_ids", generation.prompt_ids},
                      {"output_ids", generation.output_ids},
                      {"text", generation.text}};
    fmt::print("{}\n", flags.json ? record.dump(-1, ' ', false, Json::error_handler_t::replace)
                                  : shown_text(generation.text));
  }
  return 0;
}

}  // namespace

int generate(const Arguments& arguments) {
  GenerateFlags flags;
  const Usage usage{
      .subcommand = "generate",
      .description = "Continue a prompt with a language model, and print the new text.",
      .example = "torchlap generate --checkpoint openai-community/gpt2 --prompt 'The river' --json",
      .flags = model_flags(
          flags.llm.checkpoint, flags.llm.sampling,
          {{.names = "--prompt,--prompts TEXT...",
            .target = &flags.prompts,
            .help = "The text; several run as one batch",
            .required = true},
           {"--max-new-tokens", &flags.llm.max_new_tokens,
            "The most tokens to generate (default: 32, or all that --max-length allows)", 1,
            kMaxCount},
           {"--max-length", &flags.llm.max_length,
            "A limit on the prompt and the new tokens together", 1, kMaxCount},
           {"--ignore-eos", &flags.ignore_eos, "Go on past the model's end token"},
           {"--json", &flags.json, "Print prompt_ids, output_ids and text, a line for each prompt"},
           {"--backend,--backends NAME", &flags.backend, "The attention kernel"},
           {"--load LIB.so", &flags.libraries, "A shared library that registers a kernel"},
           {"--device DEVICE", &flags.device, "auto, cpu, cuda or cuda:N"},
           {"--dtype", &flags.dtype, "fp32, fp16 or bf16 (default: fp32 on the CPU, else bf16)"},
           {"--threads", &flags.threads, "libtorch's CPU threads", 1, 4096},
           {"--seed", &flags.seed, "For sampling and seeded weights", 0}})};
  return run_command(arguments, usage, [&] { return print_generations(flags); });
}

}  // namespace torchlap::command
