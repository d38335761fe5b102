#include <ATen/ATen.h>
#include <fmt/format.h>

#include "calls/audit.hpp"
#include "calls/operators.hpp"
#include "calls/swapped_call.hpp"
#include "checks/loss.hpp"
#include "run/cell_swaps.hpp"
#include "torchlap/run/swap.hpp"

namespace torchlap {
namespace detail {
namespace {

/// One way to change a saved call's data.
struct Variation {
  std::string name;
  std::function<at::Tensor(const at::Tensor&)> change;
  /// Set if it changes the size of this dimension, which the call's other tensors then follow.
  std::optional<std::int64_t> resized{};
};

/// No two rows are alike, so that a kernel which reads the wrong one shows.
at::Tensor with_size(const at::Tensor& tensor, std::int64_t dim, std::int64_t size) {
  const at::Tensor places = at::arange(size, tensor.options().dtype(at::kLong));
  const at::Tensor rows = tensor.index_select(dim, places % tensor.size(dim)).movedim(dim, -1);
  return (tensor.is_floating_point()
              ? (rows * (1 - places * (0.5 / static_cast<double>(size)))).to(tensor.dtype())
              : rows)
      .movedim(-1, dim)
      .contiguous();
}

/// Every `step`th element from `first` on, in rows that are `spare` elements longer and hold NaN.
at::Tensor amid_nan(const at::Tensor& tensor, std::int64_t first, std::int64_t step,
                    std::int64_t spare) {
  at::DimVector sizes(tensor.sizes());
  const std::int64_t end = first + step * sizes.back();
  sizes.back() = end + spare;
  return tensor.new_full(sizes, std::nan("")).slice(-1, first, end, step).copy_(tensor);
}

std::vector<Variation> variations_of(const at::Tensor& data) {
  using Data = const at::Tensor&;
  std::vector<Variation> all{
      {"zeros", [](Data x) { return at::zeros_like(x); }},
      {"values times 100", [](Data x) { return x * 100; }},
      {"values over 10,000", [](Data x) { return x / 10000; }},
      {"the other sign", [](Data x) { return -x; }},
      {"values far from 0", [](Data x) { return x + 8 * largest_finite(x); }},
      {"one huge value in each row",
       [](Data x) { return x.index_fill(-1, at::tensor(x.size(-1) - 1).to(x.device()), 2000); }},
      {"gaps between the rows", [](Data x) { return amid_nan(x, 0, 1, 8); }},
      {"an odd address", [](Data x) { return amid_nan(x, 1, 1, 0); }},
      {"gaps between the elements", [](Data x) { return amid_nan(x, 0, 2, 0); }}};
  if (data.dim() > 1) {
    all.push_back({"transposed memory", [](Data x) { return x.mT().contiguous().mT(); }});
  }
  for (const std::int64_t dim :
       std::set<std::int64_t>{0, std::max<std::int64_t>(data.dim() - 2, 0)}) {
    for (const std::int64_t size : {1, 2, 3, 17, 65}) {
      all.push_back({fmt::format("a size of {} in dimension {}", size, dim),
                     [=](Data x) { return with_size(x, dim, size); }, dim});
    }
  }
  return all;
}

SavedInvocation varied(SavedInvocation call, const Variation& variation) {
  const at::Tensor data = call.inputs[place_of_data(call.inputs)].tensor;
  for (auto& [name, tensor] : call.inputs) {
    const bool follows = variation.resized && name != "weight" && tensor.dim() == data.dim() &&
                         tensor.size(*variation.resized) == data.size(*variation.resized) &&
                         (tensor.dim() > 2 || tensor.sizes() == data.sizes());
    tensor = tensor.is_same(data) || follows ? variation.change(tensor) : tensor.clone();
  }
  return call;
}

class SwapTest {
 public:
  SwapTest(const Backend& backend, const attention::ConformanceOptions& options)
      : replacement_(swaps_of(backend).front()),
        options_(options),
        tolerance_(tolerance_of(backend) ? tolerance_of(backend) : options.tolerance) {}

  attention::Conformance run() {
    for (const std::string& file : options_.cases) {
      const SavedInvocation saved = read_invocation(file, replacement_->target, options_.device);
      const std::size_t data = place_of_data(saved.inputs);
      test(saved, file, "the call as it was saved");
      if (data < saved.inputs.size() && saved.inputs[data].tensor.dim() > 0 &&
          saved.inputs[data].tensor.numel() > 0) {
        for (const Variation& variation : variations_of(saved.inputs[data].tensor)) {
          test(varied(saved, variation), file, "the call with " + variation.name);
        }
      }
    }
    return found_;
  }

 private:
  void test(const SavedInvocation& saved, const std::string& file, const std::string& name) {
    if (std::ssize(found_.failures) >= options_.max_failures) {
      ++found_.not_run;
      return;
    }
    if (options_.before_case) {
      options_.before_case(file);
    }
    const std::unique_ptr<Invocation> invocation =
        replacement_->restore ? replacement_->restore(saved, options_.params)
                              : restore_operator_call(*replacement_, saved, options_.params);
    const SwappedCall call(replacement_->target, *invocation);
    if (!call.can_be_repeated()) {
      ++found_.skipped["the original refuses the call, works in place or has state"];
      return;
    }
    Swap swap;
    const Audit audit(swap, {.tolerance = tolerance_, .seed = options_.seed});
    std::optional<std::string> fault;
    try {
      swap.observer(call);
      fault = audit.fault();
    } catch (const Unsupported& declined) {
      ++found_.skipped[declined.what()];
      return;
    } catch (const Stopped&) {
      throw;
    } catch (const std::exception& error) {
      fault = message_of(error);
    }
    if (fault) {
      found_.failures.push_back(
          {.check = "values", .found = name, .shrunk = file, .detail = *fault});
    } else {
      ++found_.passed;
    }
  }

  std::shared_ptr<const Replacement> replacement_;
  const attention::ConformanceOptions& options_;
  std::optional<double> tolerance_;
  attention::Conformance found_;
};

void require_one_kernel(const Backend& backend, const attention::ConformanceOptions& options) {
  const Replacements swaps = swaps_of(backend);
  if (swaps.size() + (backend.attention ? 1 : 0) != 1 || !backend.configurations.empty() ||
      !backend.environment.empty() || !backend.overrides.empty()) {
    throw InputError(fmt::format(
        "'{}' must be an attention kernel or one swap, with one value for each of its parameters",
        backend.name));
  }
  if (!swaps.empty() && swaps.front()->kind == Replacement::Kind::of_layer) {
    throw InputError("a torchlap::layer cannot be called outside its model; swap an operator");
  }
  if (!swaps.empty() && options.cases.empty()) {
    throw InputError(
        "a swap is tested on calls of a real run: save one with --save-call N, and "
        "give its file as a case");
  }
}

}  // namespace
}  // namespace detail

attention::Conformance conform(const Backend& backend, attention::ConformanceOptions options) {
  detail::require_one_kernel(backend, options);
  options.params = Params().update(options.params).update(backend.params);
  const attention::Conformance found =
      backend.attention ? attention::check_conformance(*backend.attention, options)
                        : detail::SwapTest(backend, options).run();
  for (const std::string& name : options.params.unread()) {
    if (found.passed > 0 && name != detail::kToleranceParam) {
      throw InputError(fmt::format("{} has no parameter '{}'",
                                   backend.attention ? backend.attention->name : backend.name,
                                   name));
    }
  }
  return found;
}

}  // namespace torchlap
