#include <ATen/ATen.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <algorithm>

#include "attention/kernels/builtin.hpp"
#include "core/strings.hpp"

namespace torchlap::attention::detail {
namespace {

at::Tensor fit_heads(const at::Tensor& tensor, std::int64_t dim, std::int64_t multiple) {
  const at::Tensor fitted =
      tensor.size(-1) < dim ? at::constant_pad_nd(tensor, {0, dim - tensor.size(-1)}) : tensor;
  const auto aligned = [&](std::int64_t elements) { return elements % multiple == 0; };
  const at::IntArrayRef strides = fitted.strides();
  const bool ready = strides.back() == 1 && aligned(fitted.storage_offset()) &&
                     std::all_of(strides.begin(), strides.end() - 1, aligned);
  return ready ? fitted : fitted.clone(at::MemoryFormat::Contiguous);
}

/// cuDNN and FlashAttention say what they do not support only in the words of an error.
void decline_if_refusal(std::string_view line) {
  const auto says = [&](std::string_view words) {
    return line.find(words) != std::string_view::npos;
  };
  const bool cudnn_refuses = says("NOT_SUPPORTED") || (says("cuDNN Frontend error") &&
                                                       (says("support") || says("should be")));
  if (cudnn_refuses || says("only supports Ampere") || says("was not enabled for build") ||
      says("No execution plans") || says("No valid execution plans") ||
      says("no kernel found to launch") || says("block size must be divisible by")) {
    throw Unsupported(std::string(line));
  }
}

}  // namespace

std::function<Attend(const Problem&)> by_device(Planner cpu, Planner cuda) {
  return [=](const Problem& problem) {
    if (problem.device.is_cuda()) {
      constexpr std::int64_t kMaxGridSide = 65'535;
      if (std::max(problem.batch, problem.heads) > kMaxGridSide) {
        throw Unsupported("the kernel's grid holds at most 65,535 sequences or heads");
      }
      return declining(cuda(problem));
    }
    if (problem.device.is_cpu() && cpu != nullptr) {
      return cpu(problem);
    }
    throw Unsupported(cpu == nullptr ? "needs a CUDA device" : "needs the CPU or a CUDA device");
  };
}

bool needs_gradient(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
  return c10::GradMode::is_enabled() &&
         (q.requires_grad() || k.requires_grad() || v.requires_grad());
}

Attend declining(Attend attend) {
  return [attend = std::move(attend)](const at::Tensor& q, const at::Tensor& k,
                                      const at::Tensor& v) {
    try {
      return attend(q, k, v);
    } catch (const c10::Error& error) {
      const std::string_view line = torchlap::detail::first_line(error.what_without_backtrace());
      if (dynamic_cast<const c10::NotImplementedError*>(&error) != nullptr) {
        // The dispatcher goes on for a page after its first sentence.
        throw Unsupported(std::string(line.substr(0, line.find(". This could be"))));
      }
      decline_if_refusal(line);
      throw;
    } catch (const Error& error) {  // from a Python kernel
      decline_if_refusal(torchlap::detail::first_line(error.what()));
      throw;
    }
  };
}

void require_half_heads(const Problem& problem, std::string_view kernel) {
  constexpr std::int64_t kMaxHeadSize = 256;
  if (problem.dtype != at::kHalf && problem.dtype != at::kBFloat16) {
    throw Unsupported(fmt::format("{} needs fp16 or bf16", kernel));
  }
  if (std::max(problem.head_dim, value_dim_of(problem)) > kMaxHeadSize) {
    throw Unsupported(fmt::format("{} takes head sizes up to {}", kernel, kMaxHeadSize));
  }
}

Attend with_padded_heads(const Problem& problem, std::int64_t multiple, Attend attend) {
  const std::int64_t value_dim = value_dim_of(problem);
  const std::int64_t dim =
      (std::max(problem.head_dim, value_dim) + multiple - 1) / multiple * multiple;
  return [=, attend = std::move(attend)](const at::Tensor& q, const at::Tensor& k,
                                         const at::Tensor& v) {
    const at::Tensor output = attend(fit_heads(q, dim, multiple), fit_heads(k, dim, multiple),
                                     fit_heads(v, dim, multiple));
    return dim == value_dim ? output : output.narrow(-1, 0, value_dim);
  };
}

}  // namespace torchlap::attention::detail
