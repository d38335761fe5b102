#pragma once

#include "attention/shapes.hpp"

// Each restates a problem in another layout, plans that on the kernel, and converts the tensors at
// every call.
namespace torchlap::attention::detail {

/// BHSD as BSHD, or the reverse, with no copy.
Attend transposed(const Kernel& kernel, const Problem& dense);
/// Dense as varlen: only the tokens that the masks leave in.
Attend packed(const Kernel& kernel, const Problem& dense);
/// Varlen or paged as BSHD, with a mask where the lengths differ.
Attend padded(const Kernel& kernel, const Problem& problem);
/// Paged as varlen.
Attend gathered(const Kernel& kernel, const Problem& paged);
/// Varlen as paged, in blocks of the parameter `page`.
Attend in_pages(const Kernel& kernel, const Problem& varlen);

}  // namespace torchlap::attention::detail
