#include "run/identity.hpp"

#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <algorithm>

#include "attention/kernels/builtin.hpp"
#include "core/digest.hpp"
#include "core/secrets.hpp"
#include "core/strings.hpp"
#include "results/identity.hpp"
#include "run/cell_swaps.hpp"
#include "timing/math_mode.hpp"

namespace torchlap::detail {
namespace {

/// A name can stay while a rebuilt program gives it another meaning.
std::string backend_definition(const Backend& backend) {
  std::vector<std::string> parts{Secrets().hide(backend.params).to_string()};
  for (const Params& configuration : backend.configurations) {
    parts.push_back("|" + Secrets().hide(configuration).to_string());
  }
  for (const auto& [name, value] : backend.environment) {
    parts.push_back(without_secrets(
        fmt::format("env.{}={}", name, is_secret(name, value) ? kHiddenValue : value)));
  }
  if (backend.attention) {
    parts.push_back(backend.attention->name);
  }
  for (const auto& swap : swaps_of(backend)) {
    parts.push_back(fmt::format("{}={}", swap->target, swap->name));
  }
  std::erase(parts, "");
  return join(parts, " ");
}

}  // namespace

Params study_identity(const ResolvedStudy& study, const Params& environment) {
  Params identity = study.plan().identity;
  const at::Device device = study.options.device;
  identity.set("device", c10::DeviceTypeName(device.type(), true))
      .set("check", study.options.check)
      .set("launch_gaps", study.options.remove_launch_gaps.value_or(false) ? "remove" : "keep");
  for (const char* key : {"device_name", "libtorch", "timer", "cache"}) {
    identity.set(key, environment.get(key, ""));
  }
  if (device.is_cpu()) {
    identity.set("threads", std::to_string(at::get_num_threads()));
  }
  if (device.is_cuda()) {
    identity.update(math_mode());
  }
  if (const auto unchecked = std::ranges::count(study.workloads, false, &Workload::check)) {
    identity.set("workloads",
                 fmt::format("{}, {} unchecked", identity.get("workloads", ""), unchecked));
  }
  for (const Backend& backend : study.chosen) {
    if (const std::string text = backend_definition(backend);
        !text.empty() && text != backend.name) {
      identity.set(fmt::format("{}{}", kBackendKey, backend.name), text);
    }
    // It is loaded only at a cell's first call, and a later version has another file name.
    if (const auto library = attention::detail::hub_library_of(
            backend.attention, Params(study.workloads.front().params).update(backend.params),
            device)) {
      identity.set(fmt::format("{}{}", kHubKey, backend.name), "digest " + file_digest(*library));
    }
  }
  for (const auto& [name, source] : study.inputs) {
    const FilesDigest files = files_digest(source.files);
    identity.set(name, "digest " + text_digest(files.sampled + source.text));
    if (!source.files.empty()) {
      identity.set(fmt::format("{}{}", kWholeKey, name), "digest " + files.whole);
    }
    if (!files.modified.empty()) {
      identity.set(fmt::format("{}{}", kModifiedKey, name), files.modified);
    }
  }
  return identity;
}

Params cell_identity(const Cell& cell, const Workload& workload, bool checked,
                     const Outputs& outputs) {
  Params identity{{"threads", at::get_num_threads()}, {"check", checked}};
  if (cell.device.is_cuda()) {
    identity.update(math_mode());
  }
  const std::vector<std::string> unread = cell.workload.params.unread();
  const std::vector<std::string> unread_elsewhere = workload.params.unread();
  for (const auto& [name, value] : cell.workload.params.items()) {
    const bool of_backend = cell.backend.params.contains(name);
    // The factory or `load` may have read a workload's parameter for all its cells.
    if (std::ranges::count(unread, name) == 0 ||
        (!of_backend && std::ranges::count(unread_elsewhere, name) == 0)) {
      identity.set(fmt::format("{}{}", of_backend ? kBackendKey : kParamKey, name), value);
    }
  }
  if (!workload.prompts.empty()) {
    identity.set("prompts", "digest " + text_digest(join(workload.prompts, "\x1f")));
  }
  if (std::ranges::any_of(outputs, [](const Outputs::value_type& output) {
        return output.second.defined() && output.second.requires_grad();
      })) {
    identity.set("gradients", true);
  }
  return identity;
}

}  // namespace torchlap::detail
