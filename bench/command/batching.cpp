#include "torchlap/models/batching.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "cli/measure_lines.hpp"
#include "model_flags.hpp"
#include "prompt_file.hpp"
#include "subcommands.hpp"
#include "torchlap/torchlap.hpp"

namespace torchlap::command {
namespace {

struct BatchingFlags {
  models::BatchingOptions serving;
  std::string prompt_file;
  std::string prompt_column;
  std::optional<std::int64_t> num_blocks;
  std::optional<std::int64_t> block_size;
  std::int64_t max_batch_tokens = 512;
  bool no_prefix_sharing = false;
  bool do_sample = false;
  bool compile = false;
  bool use_async = false;
  bool no_use_async = false;
  std::optional<std::int64_t> block_table;
  std::vector<std::string> goodput;
  std::string sweep;
};

Params serving_facts(const BatchingFlags& flags, const models::BatchingOptions& serving) {
  const models::Traffic& traffic = serving.traffic;
  Params facts{{"model", model_name(serving.checkpoint)},
               {"add_prefix", traffic.add_prefix},
               {"return_sequences", traffic.return_sequences},
               {"stop_at_eos", traffic.stop_at_eos},
               {"goodput", fmt::to_string(fmt::join(flags.goodput, ","))}};
  facts.update(sampling_facts(serving.sampling));
  set_given(facts, "samples", traffic.samples);
  set_given(facts, "max_new_tokens", traffic.max_new_tokens);
  if (traffic.request_rate) {
    facts.set("arrivals",
              fmt::format("{} a second, burstiness {}", *traffic.request_rate, traffic.burstiness));
  }
  if (flags.prompt_file.empty()) {
    return facts.set("prompt_length", traffic.prompt_length);
  }
  return facts.set("prompt_file", flags.prompt_file);
}

/// libtorch's FlashAttention reads only large blocks in place. No built-in prefix fills one.
std::int64_t default_block_size(const BatchingFlags& flags, const Options& options) {
  const auto layouts = attention::find_kernel("flash_varlen")->layouts;
  const bool in_place =
      options.device.is_cuda() && std::ranges::count(layouts, attention::Layout::paged) > 0;
  return in_place && !flags.serving.traffic.add_prefix && !flags.num_blocks ? 256 : 32;
}

Params engine_params(const BatchingFlags& flags, std::int64_t default_block) {
  Params params{{"block_size", flags.block_size.value_or(default_block)},
                {"max_batch_tokens", flags.max_batch_tokens},
                {"prefix_sharing", !flags.no_prefix_sharing},
                {"compile", flags.compile}};
  set_given(params, "num_blocks", flags.num_blocks);
  set_given(params, "block_table", flags.block_table);
  if (flags.use_async || flags.no_use_async) {
    params.set("use_async", flags.use_async);
  }
  return params;
}

/// Padded batches read few of them. That is worth a warning only for a value that the user chose.
Params with_defaults_read(const Params& params, const BatchingFlags& flags) {
  if (!flags.block_size) {
    params.get("block_size", "");
  }
  if (flags.max_batch_tokens == BatchingFlags().max_batch_tokens) {
    params.get("max_batch_tokens", "");
  }
  if (!flags.no_prefix_sharing) {
    params.get("prefix_sharing", "");
  }
  return params;
}

std::vector<std::string> idle_serving_flags(const BatchingFlags& flags,
                                            const models::BatchingOptions& serving,
                                            at::Device device) {
  std::vector<std::string> warnings = idle_model_flags(serving.checkpoint, serving.sampling);
  const models::Traffic defaults;
  if (!serving.traffic.request_rate && serving.traffic.burstiness != defaults.burstiness) {
    warnings.emplace_back(
        "--burstiness had no effect: without --request-rate all requests arrive at once");
  }
  if (!flags.prompt_file.empty() && serving.traffic.prompt_length != defaults.prompt_length) {
    warnings.emplace_back("--prompt-length had no effect: the prompts are those of --prompt-file");
  }
  if (flags.compile && device.is_cpu()) {
    warnings.emplace_back(kIdleCompile);
  }
  return warnings;
}

std::string default_kernel(const Options& options) {
  if (options.device.is_cpu()) {
    return "paged";
  }
  return options.device.is_cuda() && c10::elementSize(*options.dtype) == 2 ? "flash_varlen"
                                                                           : "native";
}

Study batching_study(const BatchingFlags& flags, const Options& options) {
  models::BatchingOptions serving = flags.serving;
  serving.goodput = models::parse_latency_limits(flags.goodput);
  if (flags.do_sample && serving.sampling.temperature == 0) {
    serving.sampling.temperature = 1;
  }
  require_file_for_column(!flags.prompt_file.empty(), flags.prompt_column);
  if (!flags.prompt_file.empty()) {
    serving.traffic.prompts = models::read_prompts(flags.prompt_file, flags.prompt_column);
  }
  Study study("batching", options);
  for (const auto& [name, value] : serving_facts(flags, serving).items()) {
    study.fact(name, value);
  }
  for (std::string& warning : idle_serving_flags(flags, serving, options.device)) {
    study.warning(std::move(warning));
  }
  const std::int64_t block = default_block_size(flags, options);
  study.pipeline(models::batching_pipeline(std::move(serving)))
      .define({.name = "paged", .attention = models::paged_kernel()})
      .define({.name = "padded", .params = {{"padded_batch", std::int64_t{16}}}})
      .backends({default_kernel(options)})
      .workload("requests", {}, with_defaults_read(engine_params(flags, block), flags))
      .columns({{"tokens_per_second", "tokens/s"},
                {"tokens", "tokens"},
                {"ttft_p50", "TTFT"},
                {"tpot_p50", "TPOT"},
                {"itl_p50", "ITL"},
                {"goodput", "goodput"},
                {"evictions", "evictions"},
                {"prefix_hit_rate", "prefix hits"},
                {"peak_blocks", "blocks"}});
  return study;
}

Program batching_program(BatchingFlags& flags) {
  models::Traffic& traffic = flags.serving.traffic;
  Program program;
  program.usage = {
      .subcommand = "batching",
      .description = "Serve many requests by continuous batching over a paged KV cache.",
      .example =
          "torchlap batching --checkpoint openai-community/gpt2 --samples 50 --backends "
          "padded,paged",
      .flags = model_flags(
          flags.serving.checkpoint, flags.serving.sampling,
          {{"--do-sample", &flags.do_sample,
            "Draw tokens, at a temperature of 1 unless another is given"},
           {"--samples", &traffic.samples,
            "Requests to serve (default: 100, or all of a smaller file)", 1, kMaxCount},
           {"--prompt-file FILE", &flags.prompt_file,
            "A prompt a line, CSV, TSV, or JSON such as ShareGPT or GSM8K"},
           prompt_column_flag(flags.prompt_column),
           {"--prompt-length", &traffic.prompt_length, "Tokens in the longest built-in prompt", 1,
            kMaxCount},
           {"--max-new-tokens", &traffic.max_new_tokens,
            "The longest output (default: that of a file's answer, or 64)", 1, kMaxCount},
           {"--stop-at-eos", &traffic.stop_at_eos, "Let the model's end token cut an output short"},
           {"--add-prefix", &traffic.add_prefix,
            "Put one of four shared system prompts before each prompt"},
           {"--num-return-sequences", &traffic.return_sequences,
            "Sequences from each prompt, which share its blocks", 1, 4096},
           {"--request-rate", &traffic.request_rate,
            "Mean requests a second (default: all at once)", 1e-3, 1e9},
           {"--burstiness", &traffic.burstiness,
            "The gamma shape of the gaps: 1 is Poisson, less is burstier", 0},
           {.names = "--goodput",
            .target = &flags.goodput,
            .help = "Limits in milliseconds, as in ttft:500,tpot:50,e2el:4000",
            .comma_separated = true},
           {"--num-blocks", &flags.num_blocks,
            "Blocks in the cache (default: enough for all, within 4096 and half the free memory)",
            1, kMaxCount},
           {"--block-size", &flags.block_size,
            "Tokens in a block (default: 32, or 256 where FlashAttention then needs no gather)", 1,
            kMaxCount},
           {"--max-batch-tokens", &flags.max_batch_tokens, "The most tokens in one step", 1,
            kMaxCount},
           {"--no-prefix-sharing", &flags.no_prefix_sharing,
            "Never reuse another request's blocks"},
           {"--compile", &flags.compile, "Replay decode steps from CUDA graphs"},
           {"--use-async", &flags.use_async, "For transformers' sweeps. It does not apply here"},
           {"--no-use-async", &flags.no_use_async,
            "For transformers' sweeps. Steps never overlap here"},
           {"--block-table", &flags.block_table, "For transformers' sweeps. It does not apply here",
            0, kMaxCount},
           {"--sweep FILE", &flags.sweep,
            "Run each line of this file as more arguments, and print one table"}})};
  program.make_study = [&flags](const Options& options) { return batching_study(flags, options); };
  program.aliases = {{"--backends", "--attn"}};
  return program;
}

/// How a row of a sweep differs from what its arguments asked for.
std::string sweep_remark(const CellResult& cell) {
  std::vector<std::string> remarks;
  if (cell.metric("compiled") == 0) {
    remarks.push_back("compile " + cell.notes.at("compile"));
  }
  if (cell.params.get("use_async", false)) {
    remarks.emplace_back("use-async does not apply");
  }
  if (cell.params.contains("block_table")) {
    remarks.emplace_back("block-table does not apply");
  }
  if (const auto count = cell.metric("prompts_passed_over")) {
    remarks.push_back(fmt::format("prompts passed over: {:.0f}", *count));
  }
  if (const auto count = cell.metric("outputs_cut")) {
    remarks.push_back(fmt::format("outputs cut short by the context: {:.0f}", *count));
  }
  return fmt::to_string(fmt::join(remarks, "; "));
}

FlagLines flag_lines_of(const std::string& file) {
  return {.file = file,
          .flag = "--sweep",
          .measure =
              [](const Arguments& arguments) {
                BatchingFlags flags;
                return measure(arguments, batching_program(flags));
              },
          .figures = {{"median_time", "Duration (s)", 3},
                      {"tokens", "Generated tokens", 0},
                      {"tokens_per_second", "Throughput (tok/s)", 1}},
          .remark = sweep_remark};
}

}  // namespace

int batching(const Arguments& arguments) {
  BatchingFlags flags;
  Program program = batching_program(flags);
  program.instead = [&]() -> std::optional<int> {
    return flags.sweep.empty()
               ? std::nullopt
               : std::optional(measure_lines(arguments, flag_lines_of(flags.sweep)));
  };
  return torchlap::main(arguments, program);
}

}  // namespace torchlap::command
