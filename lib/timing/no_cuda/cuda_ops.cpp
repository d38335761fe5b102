#include "timing/device_ops.hpp"

namespace torchlap::detail {

DeviceOps* cuda_ops() { return nullptr; }

std::string cuda_absence() { return "this libtorch was built without CUDA, so it can use no GPU"; }

}  // namespace torchlap::detail
