#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/files.hpp"
#include "core/unicode.hpp"
#include "models/checkpoint/folder.hpp"
#include "models/qwen_image/qwen_image.hpp"
#include "report/charts/drawing.hpp"
#include "report/charts/raster.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/models/diffusion.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::models {
namespace qwen_image {
namespace {

namespace fs = std::filesystem;

/// `images` are [batch, height, width, RGB] in [0, 1].
void save_images(const at::Tensor& images, const fs::path& folder, const std::string& backend) {
  const at::Tensor bytes =
      images.to(at::kCPU, at::kFloat).mul(255).round_().to(at::kByte).contiguous();
  for (std::int64_t index = 0; index < bytes.size(0); ++index) {
    const at::Tensor image = bytes[index];
    detail::write_file(
        folder / fmt::format("{}-{}.png", detail::file_name_for(backend), index + 1),
        detail::encode_png({image.const_data_ptr<std::uint8_t>(), image.nbytes()},
                           static_cast<int>(image.size(1)), static_cast<int>(image.size(0))));
  }
}

class DiffusionTrial : public Trial {
 public:
  DiffusionTrial(const QwenImage& model, std::shared_ptr<const Inputs> inputs,
                 fs::path image_folder)
      : model_(model), inputs_(std::move(inputs)), image_folder_(std::move(image_folder)) {}

  Outputs run(Lap& lap) override { return model_.generate(*inputs_, lap); }

  void probe(const ProbeContext& context) override {
    CellResult& result = context.result;
    const Texts& prompts = inputs_->prompts;
    result.metrics["weight_bytes"] = {static_cast<double>(model_.weight_bytes()), "bytes",
                                      Better::lower};
    result.metrics["text_tokens"] = {
        std::accumulate(prompts.lengths.begin(), prompts.lengths.end(), 0.0)};
    if (const std::int64_t cut = prompts.cut + (inputs_->negative ? inputs_->negative->cut : 0);
        cut > 0) {
      result.warnings.emplace_back(
          fmt::format("{} of the prompts had over {} tokens, and lost the rest", cut,
                      kMaxTextTokens),
          "cut_prompts");
    }
    if (!image_folder_.empty()) {
      save_images(context.outputs.at("images"),
                  image_folder_ / detail::file_name_for(result.workload), result.backend);
    }
  }

 private:
  const QwenImage& model_;
  std::shared_ptr<const Inputs> inputs_;
  fs::path image_folder_;
};

ComponentWeights seeded_components(const LoadContext& context, at::Device device) {
  const auto make = [&] { return seeded_weights(context.seed, device, context.dtype); };
  return {make(), make(), make()};
}

class DiffusionPipeline : public Pipeline {
 public:
  explicit DiffusionPipeline(DiffusionOptions options) : options_(std::move(options)) {}

  void load(const LoadContext& context) override {
    model_.reset();
    if (!options_.image_folder.empty() && !detail::can_draw_png()) {
      throw InputError("this torchlap was built without Cairo, so it cannot save images");
    }
    if (const std::optional<Config> config = built_in_config(options_.model)) {
      require_room(*config, context);
      tokenize_ = word_tokenizer(config->text_encoder.vocabulary);
      model_.emplace(*config, seeded_components(context, context.device));
    } else {
      load_folder(context);
    }
  }

  std::shared_ptr<Pipeline> unloaded_copy() const override { return diffusion_pipeline(options_); }

  std::unique_ptr<Trial> bind(const Cell& cell) override {
    // A backend may change a parameter such as `steps`, and then has inputs of its own.
    const Request request = read_request(cell.workload, model_->config());
    if (!cell.workload.point.empty()) {
      require_memory("a run",
                     working_values(request, model_->config()) *
                         static_cast<double>(at::elementSize(cell.dtype)),
                     cell.device);
    }
    auto& requests = *cell.shared<std::vector<Request>>([] { return std::vector<Request>(); });
    const auto variant = std::ranges::find(requests, request) - requests.begin();
    if (variant == std::ssize(requests)) {
      requests.push_back(request);
    }
    const auto inputs = cell.shared<Inputs>(
        [&] { return model_->prepare(request, tokenize_, cell.seed); }, std::to_string(variant));
    return std::make_unique<DiffusionTrial>(*model_, inputs, options_.image_folder);
  }

 private:
  /// Also refuses a bad workload, before the long wait for the weights.
  void require_room(const Config& config, const LoadContext& context) const {
    double working = 0;
    for (const Workload& workload : context.workloads) {
      const double own = working_values(read_request(workload, config), config);
      if (workload.point.empty()) {  // a point that does not fit is only skipped
        working = std::max(working, own);
      }
    }
    const QwenImage unallocated(config, seeded_components(context, at::kMeta));
    require_memory(fmt::format("the model '{}' in {}, with these workloads,",
                               printable(options_.model), dtype_name(context.dtype)),
                   static_cast<double>(unallocated.weight_bytes()) +
                       working * static_cast<double>(at::elementSize(context.dtype)),
                   context.device);
  }

  void load_folder(const LoadContext& context) {
    Contents contents{.files = config_files()};
    require_room(read_config(find_checkpoint(options_.model, contents)), context);

    contents.files.emplace_back("tokenizer/tokenizer_config.json");
    contents.weights = {"text_encoder", "transformer", "vae"};
    const fs::path folder = find_checkpoint(options_.model, contents);
    const auto open = [&](const char* component) {
      return open_weights(folder / component, context.device, context.dtype);
    };
    tokenize_ = read_prompt_tokenizer(folder / "tokenizer");
    model_.emplace(read_config(folder),
                   ComponentWeights{open("text_encoder"), open("transformer"), open("vae")});

    std::vector<fs::path> files{folder / "tokenizer"};
    for (const std::string& file : config_files()) {
      files.push_back(folder / file);
    }
    for (const std::string& component : contents.weights) {
      std::ranges::move(weight_files(folder / component), std::back_inserter(files));
    }
    context.record_input("model", std::move(files));
  }

  DiffusionOptions options_;
  PromptTokenizer tokenize_;
  std::optional<QwenImage> model_;
};

}  // namespace
}  // namespace qwen_image

std::shared_ptr<Pipeline> diffusion_pipeline(DiffusionOptions options) {
  return std::make_shared<qwen_image::DiffusionPipeline>(std::move(options));
}

}  // namespace torchlap::models
