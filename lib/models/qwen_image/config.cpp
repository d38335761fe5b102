#include "models/qwen_image/config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/json.hpp"
#include "core/unicode.hpp"

namespace torchlap::models::qwen_image {
namespace {

constexpr const char* kIndexFile = "model_index.json";
constexpr const char* kTextEncoderFile = "text_encoder/config.json";
constexpr const char* kTransformerFile = "transformer/config.json";
constexpr const char* kVaeFile = "vae/config.json";
constexpr const char* kSchedulerFile = "scheduler/scheduler_config.json";

// Far above any published model, and low enough that no product of sizes overflows.
constexpr std::int64_t kMaxLayers = 1024;
constexpr std::int64_t kMaxWidth = 65536;
constexpr std::size_t kMaxLevels = 8;

/// Converting such a number to an integer is undefined.
bool holds_huge_number(const detail::Json& value) {
  return value.is_array()
             ? std::ranges::any_of(value.get_ref<const detail::Json::array_t&>(), holds_huge_number)
             : value.is_number_float() && std::abs(value.get<double>()) > 1e18;
}

/// One component's settings. A missing or null one keeps diffusers' default.
class Component {
 public:
  Component(const std::filesystem::path& file, const char* expected_class)
      : source_(file.string()), json_(detail::read_json(file)) {
    if (!json_.is_object()) {
      throw InputError(source_ + ": expected a JSON object");
    }
    require(find("_class_name") != nullptr, "_class_name", expected_class);
    require_value("_class_name", expected_class);
  }

  void require(bool holds, const char* name, std::string_view expected) const {
    if (!holds) {
      const detail::Json* value = find(name);
      throw InputError(fmt::format(
          "{}: \"{}\" is {}, and must be {}", source_, name,
          value == nullptr ? "missing" : shorten(detail::dump_json(*value), 80), expected));
    }
  }

  /// For a setting of which only diffusers' default is implemented.
  void require_value(const char* name, const detail::Json& only) const {
    const detail::Json* value = find(name);
    require(value == nullptr || *value == only, name, detail::dump_json(only));
  }

  template <class T>
  void read(const char* name, T& into, std::string_view expected) const {
    if (const detail::Json* value = find(name)) {
      require(!holds_huge_number(*value), name, expected);
      try {
        into = value->get<T>();
      } catch (const detail::Json::exception&) {
        require(false, name, expected);
      }
      // This catches what a conversion drops: a fraction, or the end of a list.
      require(detail::Json(into) == *value, name, expected);
    }
  }

  void read_count(const char* name, std::int64_t& into, std::int64_t least,
                  std::int64_t most) const {
    const std::string expected = fmt::format("a whole number from {} to {}", least, most);
    read(name, into, expected);
    require(least <= into && into <= most, name, expected);
  }

 private:
  const detail::Json* find(const char* name) const {
    const auto found = json_.find(name);
    return found == json_.end() || found->is_null() ? nullptr : &*found;
  }

  std::string source_;
  detail::Json json_;
};

VaeConfig read_vae(const std::filesystem::path& file) {
  const Component json(file, "AutoencoderKLQwenImage");
  json.require_value("input_channels", 3);
  VaeConfig config;
  json.read_count("base_dim", config.base_width, 1, kMaxWidth);
  json.read_count("z_dim", config.latent_channels, 1, kMaxWidth);
  json.read_count("num_res_blocks", config.residual_blocks, 0, kMaxLayers);

  const std::string levels = fmt::format("1 to {} whole numbers from 1 to 64", kMaxLevels);
  json.read("dim_mult", config.multipliers, levels);
  json.require(!config.multipliers.empty() && config.multipliers.size() <= kMaxLevels &&
                   std::ranges::min(config.multipliers) >= 1 &&
                   std::ranges::max(config.multipliers) <= 64,
               "dim_mult", levels);

  for (const auto& [name, values] : {std::pair{"latents_mean", &config.latent_mean},
                                     {"latents_std", &config.latent_deviation}}) {
    const std::string expected = fmt::format("{} numbers", config.latent_channels);
    json.read(name, *values, expected);
    json.require(std::ssize(*values) == config.latent_channels, name, expected);
  }
  return config;
}

TransformerConfig read_transformer(const std::filesystem::path& file, const Config& model) {
  const Component json(file, "QwenImageTransformer2DModel");
  json.require_value("patch_size", kPatch);
  for (const char* name :
       {"guidance_embeds", "zero_cond_t", "use_additional_t_cond", "use_layer3d_rope"}) {
    json.require_value(name, false);
  }
  TransformerConfig config;
  json.read_count("num_layers", config.layers, 1, kMaxLayers);
  json.read_count("num_attention_heads", config.heads, 1, kMaxLayers);
  json.read_count("attention_head_dim", config.head_dim, 2, kMaxWidth);

  json.read_count("in_channels", config.channels, 1, kMaxWidth);
  json.require(config.channels == kPatch * kPatch * model.vae.latent_channels, "in_channels",
               fmt::format("4 times the VAE's {} channels", model.vae.latent_channels));
  json.read_count("joint_attention_dim", config.text_width, 1, kMaxWidth);
  json.require(config.text_width == model.text_encoder.width, "joint_attention_dim",
               fmt::format("the text encoder's width, {}", model.text_encoder.width));

  const std::string shares = fmt::format("three even numbers that add up to {}", config.head_dim);
  const auto& axes = config.rotary_axes;
  json.read("axes_dims_rope", config.rotary_axes, shares);
  json.require(std::ranges::all_of(axes,
                                   [](std::int64_t axis) {
                                     return axis >= 0 && axis <= kMaxWidth && axis % 2 == 0;
                                   }) &&
                   axes[0] + axes[1] + axes[2] == config.head_dim,
               "axes_dims_rope", shares);
  return config;
}

SchedulerConfig read_scheduler(const std::filesystem::path& file) {
  const Component json(file, "FlowMatchEulerDiscreteScheduler");
  for (const char* name : {"invert_sigmas", "stochastic_sampling", "use_karras_sigmas",
                           "use_exponential_sigmas", "use_beta_sigmas"}) {
    json.require_value(name, false);
  }
  SchedulerConfig config;
  json.read_count("num_train_timesteps", config.train_steps, 1, kMaxWidth);
  json.read("use_dynamic_shifting", config.dynamic_shift, "true or false");
  json.read_count("base_image_seq_len", config.base_tokens, 0, kMaxWidth);
  json.read_count("max_image_seq_len", config.max_tokens, config.base_tokens + 1,
                  kMaxWidth * kMaxWidth);
  json.read("base_shift", config.base_shift, "a number");
  json.read("max_shift", config.max_shift, "a number");
  json.read("shift", config.shift, "a number");
  json.require(config.shift > 0, "shift", "above 0");
  json.read("shift_terminal", config.terminal, "a number");
  json.require(config.terminal >= 0 && config.terminal < 1, "shift_terminal", "from 0 to below 1");

  std::string kind = "exponential";
  json.read("time_shift_type", kind, "text");
  json.require(kind == "exponential" || kind == "linear", "time_shift_type",
               "exponential or linear");
  config.exponential = kind == "exponential";
  return config;
}

}  // namespace

std::vector<std::string> config_files() {
  return {kIndexFile, kTextEncoderFile, kTransformerFile, kVaeFile, kSchedulerFile};
}

Config read_config(const std::filesystem::path& folder) {
  const Component index(folder / kIndexFile, "QwenImagePipeline");
  Config config{.text_encoder = read_decoder_config(folder / kTextEncoderFile),
                .vae = read_vae(folder / kVaeFile),
                .scheduler = read_scheduler(folder / kSchedulerFile)};
  config.transformer = read_transformer(folder / kTransformerFile, config);
  return config;
}

}  // namespace torchlap::models::qwen_image
