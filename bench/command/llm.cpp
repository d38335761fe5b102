#include "torchlap/models/llm.hpp"

#include <fmt/format.h>

#include "model_flags.hpp"
#include "prompt_file.hpp"
#include "subcommands.hpp"
#include "torchlap/core/text.hpp"
#include "torchlap/models/prompts.hpp"
#include "torchlap/report/history.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::command {
namespace {

constexpr std::size_t kMaxPromptWorkloads = 10'000;

struct LlmFlags {
  models::LlmOptions llm;
  std::vector<std::string> prompts;
  std::string prompt_file;
  std::string prompt_column;
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> prompt_length;
  bool compile = false;
  double delay = 0;
};

std::vector<std::string> given_prompts(const LlmFlags& flags) {
  std::vector<std::string> prompts = flags.prompts;
  require_file_for_column(!flags.prompt_file.empty(), flags.prompt_column);
  if (!flags.prompt_file.empty()) {
    for (models::Prompt& prompt : models::read_prompts(flags.prompt_file, flags.prompt_column)) {
      prompts.push_back(std::move(prompt.text));
    }
  }
  if (prompts.size() > kMaxPromptWorkloads) {
    throw InputError(fmt::format("there are {} prompts, and the limit is {}", prompts.size(),
                                 kMaxPromptWorkloads));
  }
  if (!prompts.empty() && (flags.batch_size || flags.prompt_length)) {
    throw InputError(
        "--batch-size and --prompt-length shape the built-in prompts, so they do not go with "
        "--prompts or --prompt-file");
  }
  return prompts;
}

void add_prompt_set(const std::vector<std::string>& prompts, const Params& common, Study& study) {
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    const std::string start = shorten(printable(prompts[index].substr(0, 200)), 32);
    study.workload(fmt::format("{}: {}", index + 1, start), {prompts[index]}, common);
  }
  study.backends({"unoptimized", "optimized"});
  study.fact("prompts", models::prompts_digest(prompts));
}

void add_built_in_prompts(const LlmFlags& flags, const Params& common, Study& study) {
  Params single = Params().update(common);
  set_given(single, "prompt_length", flags.prompt_length);
  Params batch = Params{{"batch", flags.batch_size.value_or(4)}}.update(single);
  study.workload("single", {}, single)
      .workload("batch", {}, batch)
      .fact("batch_size", flags.batch_size.value_or(4));
  std::vector<std::string> backends{"native", "math", "flash", "flash_varlen"};
  if (study.options().device.is_cuda()) {
    backends.insert(backends.end(), {"efficient", "cudnn"});
    // In the others, attention is a few percent of a GPU's time.
    study.workload("long", {}, Params{{"long_context", true}}.update(common));
  }
  study.backends(backends);
}

/// These two parameters are also facts, which must say what ran.
LlmFlags with_size_params(LlmFlags flags, const Params& params) {
  if (!flags.prompts.empty() || !flags.prompt_file.empty()) {
    return flags;
  }
  if (params.contains("batch")) {
    flags.batch_size = params.get<std::int64_t>("batch");
  }
  if (params.contains("prompt_length")) {
    flags.prompt_length = params.get<std::int64_t>("prompt_length");
  }
  return flags;
}

Study llm_study(const LlmFlags& flags, const Options& options) {
  Study study("llm", options);
  study.options().delay = Seconds(flags.delay);
  const bool has_flash = options.device.is_cpu() || c10::elementSize(*options.dtype) == 2;
  study.pipeline(models::llm_pipeline(flags.llm))
      .define({.name = "unoptimized",
               .params = {{"kv_cache", false}},
               .attention = attention::find_kernel("math")})
      .define({.name = "optimized",
               .params = {{"kv_cache", true}},
               .attention = attention::find_kernel(has_flash ? "flash" : "efficient")})
      .columns({{"tokens_per_second", "tokens/s"},
                {"prefill_tokens_per_second", "prefill/s"},
                {"decode_tokens_per_second", "decode/s"},
                {"time_to_first_token", "first token"},
                {"time_per_token", "per token"}})
      .fact("model", model_name(flags.llm.checkpoint));
  Params facts = sampling_facts(flags.llm.sampling);
  set_given(facts, "max_new_tokens", flags.llm.max_new_tokens);
  set_given(facts, "max_length", flags.llm.max_length);
  set_given(facts, "prompt_length", flags.prompt_length);
  for (const auto& [name, value] : facts.items()) {
    study.fact(name, value);
  }
  const Params common = flags.compile ? Params{{"compile", true}} : Params();
  for (std::string& warning : idle_model_flags(flags.llm.checkpoint, flags.llm.sampling)) {
    study.warning(std::move(warning));
  }
  if (flags.compile && options.device.is_cpu()) {
    study.warning(kIdleCompile);
  }
  if (const std::vector<std::string> prompts = given_prompts(flags); prompts.empty()) {
    add_built_in_prompts(flags, common, study);
  } else {
    add_prompt_set(prompts, common, study);
  }
  return study;
}

}  // namespace

int llm(const Arguments& arguments) {
  LlmFlags flags;
  Program program;
  program.usage = {
      .subcommand = "llm",
      .description = "Time a language model's text generation on several backends.",
      .example = "torchlap llm --checkpoint openai-community/gpt2 --backends native,math,flash",
      .flags = model_flags(
          flags.llm.checkpoint, flags.llm.sampling,
          {{"--max-new-tokens", &flags.llm.max_new_tokens,
            "Tokens to generate (default: 32, or all that --max-length allows)", 1, kMaxCount},
           {"--max-length", &flags.llm.max_length,
            "A limit on the prompt and the new tokens together", 1, kMaxCount},
           {"--batch-size", &flags.batch_size,
            "Built-in prompts in the workload 'batch' (default: 4)", 1, 4096},
           {"--prompt-length", &flags.prompt_length,
            "Tokens in the longest built-in prompt (default: 128)", 1, kMaxCount},
           {"--prompts,--prompt TEXT...", &flags.prompts, "Your own prompts, each a workload"},
           {"--prompt-file FILE", &flags.prompt_file,
            "The same from a file: a prompt a line, CSV, TSV or JSON"},
           prompt_column_flag(flags.prompt_column),
           {"--compile", &flags.compile, "Replay decode steps from CUDA graphs"},
           {"--delay SECONDS", &flags.delay, "Idle seconds between prompts", 0, 86400}})};
  program.make_study = [&](const Options& options) {
    return llm_study(with_size_params(flags, options.params), options);
  };
  return torchlap::main(arguments, program);
}

}  // namespace torchlap::command
