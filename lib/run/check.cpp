#include "run/check.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "attention/audit.hpp"

namespace torchlap::detail {
namespace {

/// Unmodified code draws from the default generators. Seeding them makes its outputs comparable.
class SeededDefaults {
 public:
  SeededDefaults(at::Device device, std::uint64_t seed) {
    seed_default(at::kCPU, seed);
    if (device.is_cuda()) {
      seed_default(device, seed);
    }
  }
  SeededDefaults(const SeededDefaults&) = delete;
  SeededDefaults& operator=(const SeededDefaults&) = delete;
  ~SeededDefaults() {
    for (auto& [generator, state] : saved_) {
      const std::scoped_lock lock(generator.mutex());
      generator.set_state(state);
    }
  }

 private:
  void seed_default(at::Device device, std::uint64_t seed) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    saved_.emplace_back(generator, generator.get_state());
    generator.set_current_seed(seed);
  }

  std::vector<std::pair<at::Generator, at::Tensor>> saved_;
};

/// The trial may write the same tensors again, and so may the next backend.
Outputs copy_of(Outputs outputs) {
  for (auto& [name, tensor] : outputs) {
    if (tensor.defined()) {
      tensor = tensor.detach().clone();
    }
  }
  return outputs;
}

void warn_of_nan(const Outputs& outputs, CellResult& result) {
  for (const auto& [name, tensor] : outputs) {
    if (tensor.defined() && tensor.is_floating_point() && tensor.isnan().any().item<bool>()) {
      result.warnings.push_back(
          fmt::format("the output '{}' holds NaN, so agreeing with it proves little", name));
    }
  }
}

}  // namespace

Outputs check_cell(BoundCell& cell, const CheckSetup& setup, CellResult& result) {
  const BoundCell::BackendScope backend_scope(cell);
  const SeededDefaults seeded(cell.cell().device, cell.cell().seed);
  const attention::Selection& selection = cell.selection();
  std::optional<std::string> fault;
  Outputs outputs;
  bool audited = false;
  if (selection) {
    attention::detail::Audit audit(selection->kernel);
    const std::int64_t calls_before = selection->calls;
    selection->observer = [&](const attention::detail::Call& call) { return audit.observe(call); };
    const auto forget = c10::make_scope_exit([&] { selection->observer = nullptr; });
    outputs = cell.run_untimed({}, true);
    audited = selection->calls > calls_before;
    fault = audit.fault();
    for (const auto& [name, text] : audit.notes()) {
      result.notes[name] = text;
    }
    if (const auto chosen = result.notes.find("kernel"); chosen != result.notes.end()) {
      result.kernel = chosen->second;
    }
  } else {
    outputs = cell.run_untimed({}, true);
  }
  outputs = copy_of(std::move(outputs));
  if (setup.baseline == nullptr) {
    warn_of_nan(outputs, result);
  }

  if (!fault) {
    const CheckContext context{outputs,
                               setup.baseline != nullptr ? setup.baseline->outputs : outputs,
                               cell.lap(), cell.cell().dtype, audited && setup.same_but_for_kernel};
    fault = setup.check ? setup.check(context) : cell.trial().check(context);
    if (fault && setup.baseline != nullptr) {
      result.notes["checked_against"] = setup.baseline->backend;
    }
  }
  if (fault) {
    result.status = Status::wrong;
    result.reason = *fault;
  } else if (outputs.empty() && !audited && !setup.check) {
    result.notes["check"] = "none: the pipeline returns nothing";
  }
  return outputs;
}

std::optional<std::string> why_unused(const BoundCell& cell) {
  const Backend& backend = cell.cell().backend;
  // `native` asks for no change, so it needs no attention call to have had its effect.
  if (cell.selection() && cell.selection()->calls == 0 && backend.attention->name != "native" &&
      !cell.log().backend_took_effect()) {
    return "the pipeline made no attention call that this kernel could take: compiled code has its "
           "attention built in, and a model's own threads need an attention::Scope";
  }
  for (const std::string& name : cell.cell().workload.params.unread()) {
    if (backend.params.contains(name)) {
      return fmt::format("nothing read the parameter '{}'", name);
    }
  }
  return std::nullopt;
}

}  // namespace torchlap::detail
