// FlashAttention 2 and 3 as the Hugging Face Hub distributes them, loaded without Python.
#include "core/hub.hpp"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/utsname.h>
#include <torch/version.h>

#include <map>
#include <mutex>

#include "attention/kernels/builtin.hpp"
#include "attention/kernels/flash_call.hpp"
#include "attention/kernels/hub_builds.hpp"
#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

namespace fs = std::filesystem;

struct HubOperators {
  c10::OperatorHandle dense;
  c10::OperatorHandle varlen;
};

HubTarget hub_target(at::Device device) {
  utsname system{};
  uname(&system);
  const auto runtime =
      device.is_cuda() ? static_cast<int>(at::detail::getCUDAHooks().versionCUDART()) : 0;
  return {TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR, runtime / 1000 * 10 + runtime % 1000 / 10,
          system.machine};
}

fs::path locate_hub_library(const std::string& folder, const std::string& repository,
                            at::Device device) {
  const HubTarget target = hub_target(device);
  if (!folder.empty()) {
    if (!fs::is_directory(folder)) {
      throw InputError(fmt::format("the folder of Hub kernels '{}' does not exist", folder));
    }
    if (const auto library = find_hub_library(folder, target)) {
      return *library;
    }
    throw Unsupported(fmt::format("{0} has no build for {1}; fetch one with: {2} --local-dir '{0}'",
                                  folder, hub_build_name(target),
                                  hub_fetch_command(repository, target)));
  }
  // Kernels were model repositories before they had a type of their own.
  for (const char* kind : {"kernels", "models"}) {
    for (const fs::path& snapshot :
         newest_first(torchlap::detail::cached_snapshots(repository, kind))) {
      if (const auto library = find_hub_library(snapshot, target)) {
        return *library;
      }
    }
  }
  throw Unsupported(fmt::format("no build for {} is in the Hugging Face cache; fetch one with: {}",
                                hub_build_name(target), hub_fetch_command(repository, target)));
}

/// A build names a function of Python in an entry point that is never called here. One that binds
/// every symbol at once still needs it to exist. Loading libpython starts no interpreter.
bool load_python_symbols() {
  for (int minor = 15; minor >= 9; --minor) {
    if (dlopen(fmt::format("libpython3.{}.so.1.0", minor).c_str(), RTLD_LAZY | RTLD_GLOBAL) !=
        nullptr) {
      return true;
    }
  }
  return false;
}

/// The library stays loaded, since its operators stay registered.
void open_hub_library(const fs::path& library) {
  const auto open = [&] {
    return dlopen(fs::absolute(library).c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr;
  };
  if (open()) {
    return;
  }
  std::string error = dlerror();
  if (error.find("undefined symbol: Py") != std::string::npos) {
    if (!load_python_symbols()) {
      error += "; put the folder of any libpython3.N.so.1.0 on LD_LIBRARY_PATH";
    } else if (open()) {
      return;
    } else {
      error = dlerror();
    }
  }
  throw Unsupported("the Hub kernel does not load: " + error);
}

HubOperators load_hub_operators(const fs::path& library) {
  open_hub_library(library);
  // The operators' namespace is the extension's name, which holds a hash of its source.
  const std::string file = library.filename().string();
  const std::string space = file.substr(0, file.find('.'));
  const auto find = [&](const char* name) {
    return c10::Dispatcher::singleton().findSchema({space + "::" + name, ""});
  };
  const auto dense = find("fwd");
  if (!dense) {
    throw Unsupported(fmt::format("{} is not FlashAttention: it has no operator {}::fwd",
                                  library.string(), space));
  }
  // FlashAttention 3 has one operator for both.
  return {*dense, find("varlen_fwd").value_or(*dense)};
}

/// The folder, which may be "", and the repository.
std::pair<std::string, std::string> hub_source(const Params& params) {
  const std::string repository = params.get("hub_repo", kDefaultHubRepository);
  if (!torchlap::detail::is_hub_name(repository)) {
    throw InputError(fmt::format("hub_repo is '{}', but must be OWNER/NAME", repository));
  }
  return {params.get("hub_folder", torchlap::detail::environment_variable("TORCHLAP_HUB_FOLDER")),
          repository};
}

/// A model plans at every step, so the search is made once.
HubOperators hub_operators(const Problem& problem) {
  const auto [folder, repository] = hub_source(problem.params);
  static std::mutex mutex;
  static std::map<std::tuple<std::string, std::string, at::DeviceType>, HubOperators> loaded;
  const std::scoped_lock lock(mutex);
  const std::tuple key{folder, repository, problem.device.type()};
  if (!loaded.contains(key)) {
    loaded.emplace(key, load_hub_operators(locate_hub_library(folder, repository, problem.device)));
  }
  return loaded.at(key);
}

bool has_page_table(const c10::FunctionSchema& schema) {
  return schema.argumentIndexWithName("page_table").has_value();
}

std::optional<std::int64_t> block_multiple_of(const c10::FunctionSchema& schema) {
  if (has_page_table(schema)) {
    return 1;
  }
  return schema.argumentIndexWithName("block_table_") ? std::optional(kFlash2BlockSize)
                                                      : std::nullopt;
}

/// Arguments go by name, since each release adds some.
torch::jit::Stack hub_arguments(const c10::FunctionSchema& schema, const FlashCall& call) {
  const std::initializer_list<std::pair<std::string_view, c10::IValue>> known{
      {"q", {}},
      {"k", {}},
      {"v", {}},
      {"cu_seqlens_q", call.q_offsets},
      // FlashAttention 3 takes a table or offsets of keys, and 2 needs the offsets either way.
      {"cu_seqlens_k", call.block_table && has_page_table(schema) ? std::nullopt : call.kv_offsets},
      {"page_table", call.block_table},
      {"seqused_k", call.kv_lengths},
      {"block_table_", call.block_table},
      {"seqused_k_", call.kv_lengths},
      {"max_seqlen_q", call.q_length},
      {"max_seqlen_k", call.kv_length},
      {"softmax_scale", call.scale},
      {"is_causal", call.causal},
      {"window_size_left", call.window_left.value_or(-1)},
      {"window_size_right", call.window_left ? 0 : -1},
      {"p_dropout", 0.0},
      {"softcap", 0.0},
      {"zero_tensors", false},
      {"return_softmax", false},
      {"num_splits", 0}};
  torch::jit::Stack stack;
  for (const c10::Argument& argument : schema.arguments()) {
    const auto* given = std::ranges::find_if(
        known, [&](const auto& entry) { return entry.first == argument.name(); });
    if (given == known.end() && !argument.default_value() &&
        argument.type()->kind() != c10::TypeKind::OptionalType) {
      throw Unsupported(fmt::format("{} needs an argument '{}' that torchlap does not know",
                                    schema.name(), argument.name()));
    }
    stack.push_back(given != known.end() ? given->second
                                         : argument.default_value().value_or(c10::IValue()));
  }
  if (stack.size() < 3 || (call.q_offsets && !schema.argumentIndexWithName("cu_seqlens_q"))) {
    throw Unsupported(fmt::format("{} does not take FlashAttention's arguments", schema.name()));
  }
  return stack;
}

}  // namespace

std::optional<fs::path> hub_library_of(const std::optional<Kernel>& kernel, const Params& params,
                                       at::Device device) {
  if (!kernel || (kernel->name != "flash_hub" && kernel->name != "flash_varlen_hub")) {
    return std::nullopt;
  }
  Params unwatched;  // a copy would count this as the cell's reading of them
  for (const auto& [name, value] : params.items()) {
    unwatched.set(name, value);
  }
  try {
    const auto [folder, repository] = hub_source(unwatched);
    return locate_hub_library(folder, repository, device);
  } catch (const Error&) {
    return std::nullopt;  // its cells say why
  }
}

Attend plan_hub_flash(const Problem& problem) {
  const HubOperators operators = hub_operators(problem);
  const auto bind = [&](const FlashCall& call) {
    const c10::OperatorHandle handle = call.q_offsets ? operators.varlen : operators.dense;
    return declining([handle, arguments = hub_arguments(handle.schema(), call)](
                         const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
      if (needs_gradient(q, k, v)) {
        throw Unsupported("a Hub kernel's gradient is written in Python");
      }
      return call_boxed(handle, arguments, q, k, v);
    });
  };
  return plan_flash_call(problem, {bind, block_multiple_of(operators.varlen.schema())});
}

}  // namespace torchlap::attention::detail
