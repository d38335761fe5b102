#include "tensors/silent_change.hpp"

#include <ATen/ATen.h>

namespace torchlap::detail {
namespace {

/// The same memory, with a version of its own. What the tensor repeats is there once.
at::Tensor unversioned(const at::Tensor& tensor) {
  at::DimVector sizes(tensor.sizes());
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    sizes[dim] = tensor.stride(dim) == 0 ? std::min<std::int64_t>(sizes[dim], 1) : sizes[dim];
  }
  return at::from_blob(tensor.data_ptr(), sizes, tensor.strides(), tensor.options());
}

at::Tensor element_at(at::Tensor tensor, at::IntArrayRef position) {
  for (const std::int64_t index : position) {
    tensor = tensor.select(0, index);
  }
  return tensor;
}

}  // namespace

SilentChange::SilentChange(const at::Tensor& tensor, at::IntArrayRef position, double value)
    : changed_(unversioned(element_at(tensor, position))), original_(changed_.clone()) {
  changed_.fill_(value);
}

SilentChange::SilentChange(const at::Tensor& tensor)
    : changed_(unversioned(tensor)), original_(changed_.clone()) {
  changed_.neg_();
}

SilentChange::~SilentChange() {
  try {
    changed_.copy_(original_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The device is lost, and the exception that says so is on its way.
  }
}

}  // namespace torchlap::detail
