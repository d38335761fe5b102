#pragma once

#include "pipelines/modules/module.hpp"
#include "torchlap/run/pipeline.hpp"

namespace torchlap::detail {

/// Runs one of several chains in each cell.
class ChainPipeline : public Pipeline {
 public:
  /// Gives the index of the chain that a cell runs.
  using Chooser = std::function<std::size_t(const Cell&)>;

  /// What the chains are to the study. Backends must all get the same inputs.
  enum class Role : std::uint8_t { backends, workloads };

  ChainPipeline(std::vector<Chain> chains, Role role, Chooser choose)
      : chains_(std::move(chains)), role_(role), choose_(std::move(choose)) {}

  /// Loads the modules and inputs of every chain that is meant for this device, each only once, and
  /// checks all that can be checked without a run. Throws InputError.
  void load(const LoadContext& context) override;
  std::unique_ptr<Trial> bind(const Cell& cell) override;

  struct Loaded {
    /// Why the chain does not run here.
    std::string skip{};
    /// One for each step.
    std::vector<std::shared_ptr<Module>> modules{};
    NamedTensors inputs{};
    Outputs expected{};
    /// The product of the named sizes, if the chain has any.
    std::optional<double> items{};
    /// Not empty if the backend sets one of them.
    std::string input_key{};
  };
  using Modules = std::map<ModuleSource, std::shared_ptr<Module>>;

 private:
  /// Sets each chain's `draw_limits`.
  void choose_inputs(const LoadContext& context);
  /// For a cell that has sizes or a dtype of its own. Throws Unsupported.
  Loaded load_for_cell(Chain chain, const Cell& cell, std::optional<at::ScalarType> dtype);

  Modules modules_;
  std::vector<Chain> chains_;
  Role role_;
  Chooser choose_;
  std::vector<Loaded> loaded_;
};

/// Loads one chain apart from any study. Throws InputError.
ChainPipeline::Loaded load_chain(const Chain& chain, const LoadContext& context,
                                 ChainPipeline::Modules& modules);

/// "output" for the only one, else "output.0" and so on.
Outputs numbered_outputs(const std::vector<at::Tensor>& tensors);
std::unique_ptr<Trial> bind_chain(const Chain& chain, const ChainPipeline::Loaded& loaded,
                                  bool gradients);

}  // namespace torchlap::detail
