#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "attention/cases/saved_call.hpp"
#include "calls/call.hpp"
#include "calls/saved_strides.hpp"
#include "tensors/safetensors_file.hpp"

namespace torchlap::attention {
namespace {

using torchlap::detail::NamedTensors;
using torchlap::detail::StoredMetadata;

/// What the tensors' shapes do not say.
StoredMetadata settings_of(const Problem& problem) {
  StoredMetadata settings{
      {"layout", detail::layout_name(problem.layout)},
      {"causal", detail::kCausalNames.at(static_cast<std::size_t>(problem.causal))},
      {"window", std::to_string(problem.window)},
      {"softcap", fmt::format("{}", problem.softcap)},
      {"log_sum_exp", problem.log_sum_exp.defined() ? "1" : "0"}};
  if (problem.ahead) {
    settings["ahead"] = std::to_string(*problem.ahead);
  }
  if (problem.scale) {
    settings["scale"] = fmt::format("{}", *problem.scale);
  }
  return settings;
}

/// A paged cache can fill the device. The blocks that are kept stay in their order.
void keep_used_blocks(NamedTensors& tensors) {
  at::Tensor& table = tensors.at("block_table");
  const std::int64_t last = tensors.at("key").size(0) - 1;
  if (last < 0) {
    return;
  }
  const auto [used, places] =
      at::_unique(table.to(at::kCPU, at::kLong).clamp(0, last), /*sorted=*/true,
                  /*return_inverse=*/true);
  table = places.to(at::kInt);
  for (const char* name : {"key", "value"}) {
    at::Tensor& cache = tensors.at(name);
    cache = cache.detach().index_select(0, used.to(cache.device()));
  }
}

}  // namespace

void save_call(const std::filesystem::path& path, const Problem& problem, const at::Tensor& query,
               const at::Tensor& key, const at::Tensor& value) {
  detail::validate(problem);
  detail::validate(problem, query, key, value);
  NamedTensors tensors{{"query", query},
                       {"key", key},
                       {"value", value},
                       {"mask", problem.mask},
                       {"query_mask", problem.query_mask},
                       {"sinks", problem.sinks},
                       {"block_table", problem.block_table}};
  std::erase_if(tensors, [](const auto& named) { return !named.second.defined(); });
  StoredMetadata settings = settings_of(problem);
  settings.merge(torchlap::detail::strides_of(tensors));
  settings.erase("block_table_strides");  // the table is made anew
  if (!detail::is_dense(problem.layout)) {
    tensors["q_offsets"] = at::tensor(problem.q_offsets);
    tensors["kv_offsets"] = at::tensor(problem.kv_offsets);
  }
  if (problem.layout == Layout::paged) {
    keep_used_blocks(tensors);
  }
  torchlap::detail::write_safetensors(path, tensors, settings);
}

}  // namespace torchlap::attention
