#pragma once

#include <span>

#include "pipelines/modules/chain.hpp"

// Inputs of whole numbers whose spec gives no value. Zeros would let a model that reads one token
// pass its check, but an index that is out of range can end the process, or a GPU's context.
namespace torchlap::detail {

/// Gives chains that are compared the same `draw_limits`: the widest that the tables of all allow,
/// and that the first runs on. It loads and runs copies of their modules, so that the study's own
/// stay cold. Throws InputError.
void choose_draw_limits(std::span<Chain> compared, const LoadContext& context);

/// Notes the range of each input that was drawn, and marks a cell whose inputs were constant.
void report_inputs(const Chain& chain, const NamedTensors& inputs, CellResult& result);

}  // namespace torchlap::detail
