#include "models/decoder/parallel.hpp"

#include <ATen/ATen.h>
#include <ATen/TensorIterator.h>

namespace torchlap::models {

// at::parallel_for is a template that is serial without OpenMP flags, and those could bring in a
// second runtime. An iterator over `count` bytes is split by code that is inside libtorch.
void parallel_ranges(std::int64_t count, std::int64_t grain,
                     c10::function_ref<void(std::int64_t begin, std::int64_t end)> work) {
  const at::Tensor items = at::empty({count}, at::kChar);
  const auto* first = static_cast<const char*>(items.const_data_ptr());
  at::TensorIteratorConfig()
      .add_output(items)
      .resize_outputs(false)
      .check_all_same_dtype(false)
      .build()
      .for_each([&](char** data, const std::int64_t* /*strides*/, std::int64_t size,
                    std::int64_t /*outer*/) { work(data[0] - first, data[0] - first + size); },
                grain);
}

}  // namespace torchlap::models
