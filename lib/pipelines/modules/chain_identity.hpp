#pragma once

#include "pipelines/modules/chain.hpp"

namespace torchlap::detail {

/// Adds the chain's modules, weights, inputs and expected outputs to the study's identity.
void record_chain(const Chain& chain, const LoadContext& context);

/// The chain's inputs and repeats, with digests in place of the names of files.
std::string describe_chain_inputs(const Chain& chain);
/// A digest of every byte of the chain's input files, which that text only samples, or "".
std::string whole_chain_inputs(const Chain& chain);

/// A module's precision is its own, whatever the study's dtype: that of most of its weights, or if
/// they are quantised or absent, of its inputs and outputs.
std::string chain_dtype(const ChainPipeline::Loaded& loaded, const Outputs& outputs);

}  // namespace torchlap::detail
