#include "torchlap/models/diffusion.hpp"

#include <fmt/format.h>

#include "prompt_file.hpp"
#include "subcommands.hpp"
#include "torchlap/cli/main.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/models/prompts.hpp"

namespace torchlap::command {
namespace {

constexpr const char* kShortScene = "a red fox in the snow";
constexpr const char* kLongScene =
    "a harbour town at dawn seen from a hill, with fishing boats in red and blue along a stone "
    "pier, gulls above the masts, mist lifting from the water, a white lighthouse on the far "
    "rocks, narrow houses with tiled roofs and open shutters, a baker setting out loaves under a "
    "striped awning, wet cobbles that mirror the lamps, and low sun breaking through tall clouds, "
    "painted in oils with thick strokes, warm light and long cool shadows";
constexpr std::int64_t kMaxImages = 1024;

struct Experiment {
  std::int64_t side;
  std::int64_t single_steps;
  std::int64_t batch_steps;
};
constexpr Experiment kStandardExperiment{512, 30, 25};
/// Short calls give many rounds, which a verdict of `same` needs.
constexpr Experiment kSmallExperiment{48, 5, 5};
constexpr Seconds kSmallBudget{30};

struct DiffusionFlags {
  std::string model = "small";
  std::vector<std::string> prompts;
  std::optional<std::string> prompt_file;
  std::string prompt_column;
  std::optional<std::string> negative_prompt;
  std::optional<double> cfg_scale;
  std::optional<std::int64_t> size;
  std::optional<std::int64_t> width;
  std::optional<std::int64_t> height;
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> batch;
  bool save_images = false;

  bool is_small() const { return model == "small"; }
};

std::vector<std::string> scenes(const DiffusionFlags& flags) {
  std::vector<std::string> prompts = flags.prompts;
  require_file_for_column(flags.prompt_file.has_value(), flags.prompt_column);
  if (flags.prompt_file) {
    for (models::Prompt& prompt : models::read_prompts(*flags.prompt_file, flags.prompt_column)) {
      prompts.push_back(std::move(prompt.text));
    }
  }
  return prompts.empty() ? std::vector<std::string>{kShortScene, kLongScene} : prompts;
}

Params image_params(const DiffusionFlags& flags, std::int64_t side, std::int64_t steps) {
  side = flags.size.value_or(side);
  Params params{{"width", flags.width.value_or(side)},
                {"height", flags.height.value_or(side)},
                {"steps", flags.steps.value_or(steps)}};
  if (flags.negative_prompt) {
    params.set("negative_prompt", *flags.negative_prompt);
    if (flags.cfg_scale) {
      params.set("cfg_scale", *flags.cfg_scale);
    }
  } else if (flags.cfg_scale) {
    throw InputError("--cfg-scale needs --negative-prompt, which may be \" \"");
  }
  return params;
}

void add_image_workloads(Study& study, const DiffusionFlags& flags) {
  const Experiment experiment = flags.is_small() ? kSmallExperiment : kStandardExperiment;
  const std::vector<std::string> prompts = scenes(flags);
  study.workload("single", {prompts.front()},
                 image_params(flags, experiment.side, experiment.single_steps));

  const std::int64_t size = flags.batch.value_or(std::ssize(prompts));
  if (size > kMaxImages) {
    throw InputError(fmt::format(
        "{} prompts are more than a batch holds ({}): choose the first few with --batch-size", size,
        kMaxImages));
  }
  if (size > 1) {
    std::vector<std::string> batch(size);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      batch[i] = prompts[i % prompts.size()];
    }
    study.workload("batch", batch, image_params(flags, experiment.side, experiment.batch_steps));
  }
}

Study diffusion_study(const DiffusionFlags& flags, const Options& options) {
  Study study("diffusion", options);
  study
      .pipeline(models::diffusion_pipeline(
          {.model = flags.model, .image_folder = flags.save_images ? options.out / "images" : ""}))
      .fact("model", flags.model)
      .columns({{"images_per_second", "images/s"}, {"steps_per_second", "steps/s"}});
  if (flags.is_small() && options.device.is_cpu()) {
    study.backends({"native", "math", "flash", "flash_varlen"});
    study.options().budget = options.budget.value_or(kSmallBudget);
  } else {
    study.backends({"native", "flash_varlen", "xformers", "flash_hub", "flash_varlen_hub"});
  }
  add_image_workloads(study, flags);
  if (flags.size && flags.width && flags.height) {
    study.warning("--size had no effect: --width and --height are both given");
  }
  if (flags.negative_prompt && flags.cfg_scale == 1) {
    study.warning("--negative-prompt had no effect: --cfg-scale 1 turns true CFG off");
  }
  return study;
}

}  // namespace

int diffusion(const Arguments& arguments) {
  DiffusionFlags flags;
  const Usage usage{
      .subcommand = "diffusion",
      .description =
          "Time Qwen-Image across attention backends, on one image and on a batch of uneven "
          "prompts.",
      .example = "torchlap diffusion --model Qwen/Qwen-Image --save-images",
      .flags = {
          {"--model,--checkpoint NAME", &flags.model,
           "A diffusers folder or hub name; or seeded weights: small, or full for the real size"},
          {"--prompts,--prompt TEXT...", &flags.prompts,
           "The prompts of the workload batch. The first is also the workload single"},
          {"--prompt-file FILE", &flags.prompt_file,
           "The same from a file: a prompt a line, CSV, TSV or JSON"},
          prompt_column_flag(flags.prompt_column),
          {"--batch-size,--batch", &flags.batch,
           "Images in the workload batch, taking the prompts in turn (default: one each)", 1,
           kMaxImages},
          {"--size", &flags.size, "Width and height in pixels (default: 512; small: 48)", 1},
          {"--width", &flags.width, "Width in pixels, in place of --size", 1},
          {"--height", &flags.height, "Height in pixels, in place of --size", 1},
          {"--steps", &flags.steps,
           "Denoising steps (default: 30 in single, 25 in batch; small: 5)", 1},
          {"--negative-prompt", &flags.negative_prompt,
           "Turns on true CFG, which runs the transformer twice a step"},
          {"--cfg-scale", &flags.cfg_scale, "The strength of true CFG (default: 4)", 1},
          {"--save-images", &flags.save_images,
           "Write each backend's images as PNG files, under images/ in the output folder"},
      }};
  return torchlap::main(arguments, {.usage = usage, .make_study = [&](const Options& options) {
                                      return diffusion_study(flags, options);
                                    }});
}

}  // namespace torchlap::command
