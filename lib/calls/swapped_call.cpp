#include "calls/swapped_call.hpp"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>

#include "calls/float_survey.hpp"
#include "calls/layers.hpp"
#include "calls/saved_strides.hpp"
#include "calls/site.hpp"
#include "core/strings.hpp"
#include "tensors/autocast.hpp"
#include "tensors/dtypes.hpp"
#include "tensors/seeded_defaults.hpp"

namespace torchlap::detail {
namespace {

using Version = Invocation::Version;

/// As in "0.input". A list's tensors share a name.
std::string stored_name(std::size_t place, const std::string& name) {
  return fmt::format("{}.{}", place, name);
}

}  // namespace

std::size_t place_of_data(const LayerValues& inputs) {
  const auto is_data = [](const LayerValue& input) {
    return input.tensor.defined() && input.tensor.is_floating_point() && input.name != "weight" &&
           input.name != "bias";
  };
  // addmm and baddbmm take the bias first.
  const auto factor = std::ranges::find_if(inputs, [](const LayerValue& input) {
    return input.name == "mat1" || input.name == "batch1";
  });
  return (factor != inputs.end() ? factor : std::ranges::find_if(inputs, is_data)) - inputs.begin();
}

SwappedCall::SwappedCall(const std::string& target, Invocation& invocation)
    : target_(target),
      invocation_(invocation),
      inputs_(invocation.inputs()),
      layer_(current_layer()) {}

std::string SwappedCall::describe() const {
  const std::size_t data = place_of_data(inputs_);
  return (data < inputs_.size() ? dtype_name(inputs_[data].tensor.scalar_type()) + " " : "") +
         shape_text(inputs_, inputs_.size());
}

CallSize SwappedCall::size() const {
  const std::size_t data = place_of_data(inputs_);
  auto others = static_cast<double>(invocation_.own_weights());
  double own = 0;
  double rows = 1;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const at::Tensor& tensor = inputs_[i].tensor;
    if (is_comparable(tensor)) {
      (i == data ? own : others) += static_cast<double>(tensor.numel());
      rows = i == data && tensor.dim() > 1 ? own / static_cast<double>(tensor.size(-1)) : rows;
    }
  }
  // Each row may meet every weight. Copying, widening and comparing cost far more than a product.
  constexpr double kWorkOfACopy = 8;
  return {output_form().device.is_cpu(), rows * others + kWorkOfACopy * (own + others)};
}

OutputForm SwappedCall::output_form() const {
  if (reference_) {
    const at::Tensor& naive = reference_->naive.front();
    return {at::DimVector(naive.sizes()), naive.scalar_type(), naive.device()};
  }
  const bool has_tensor = !inputs_.empty() && inputs_.front().tensor.defined();
  return {{}, at::kFloat, has_tensor ? inputs_.front().tensor.device() : at::kCPU};
}

std::vector<CallInput> SwappedCall::inputs() const {
  std::vector<CallInput> all;
  const std::size_t data = holds_chances_ ? inputs_.size() : place_of_data(inputs_);
  for (const auto& [name, tensor] : inputs_) {
    all.push_back({name.c_str(), tensor, /*varies=*/all.size() == data});
  }
  return all;
}

std::optional<SwappedCall::Reference> SwappedCall::reference_for(const Tensors& inputs) const {
  Tensors copies;
  Tensors wide;
  for (const at::Tensor& input : inputs) {
    copies.push_back(input.clone());
    wide.push_back(input.is_floating_point() ? input.to(at::kDouble, false, /*copy=*/true)
                                             : input.clone());
  }
  SeededDefaults generators(output_form().device, 0);
  try {
    std::optional<Tensors> naive = invocation_.repeat(Version::original, copies);
    // A call that works in place, or draws random numbers, is left to the layer check.
    if (!naive || naive->empty() || !naive->front().is_floating_point() ||
        !std::ranges::all_of(*naive, is_comparable) ||
        !std::ranges::equal(copies, inputs, identical) || generators.were_drawn_from()) {
      return std::nullopt;
    }
    std::optional<Tensors> exact = invocation_.repeat(Version::wide, wide);
    // Where the original overflows, a right kernel may or may not.
    const auto overflows_alike = [](const at::Tensor& a, const at::Tensor& b) {
      return a.isfinite().equal(b.isfinite());
    };
    return exact && std::ranges::equal(*naive, *exact, overflows_alike)
               ? std::optional(Reference{std::move(*naive), std::move(*exact)})
               : std::nullopt;
  } catch (const Stopped&) {
    throw;
  } catch (const std::exception&) {  // the original has no form for fp64, or refuses these values
    return std::nullopt;
  }
}

bool SwappedCall::can_be_repeated() const {
  // Under autocast, right kernels differ in the dtype that they give.
  if (!reference_ && !autocast_is_on() && std::ranges::all_of(tensors(), is_comparable)) {
    reference_ = reference_for(tensors());
    if (const std::size_t data = place_of_data(inputs_);
        data < inputs_.size() && !inputs_[data].tensor.is_cpu()) {
      holds_chances_ = identical(inputs_[data].tensor.clamp(0, 1), inputs_[data].tensor);
    }
  }
  return reference_.has_value();
}

at::Tensor SwappedCall::run() const {
  if (const Decline decline = invocation_.run_swapped()) {
    throw Unsupported(*decline);
  }
  const Tensors outputs = invocation_.outputs();
  return outputs.empty() || !is_comparable(outputs.front()) ? at::Tensor() : outputs.front();
}

at::Tensor SwappedCall::run_on(const Tensors& tensors) const {
  try {
    if (const std::optional<Tensors> outputs = invocation_.repeat(Version::swapped, tensors)) {
      return outputs->at(0);
    }
  } catch (const Stopped&) {
    throw;
  } catch (const std::exception&) {
    if (reference_for(tensors)) {  // else the values are outside the operator's domain
      throw;
    }
  }
  return reference_for(tensors).value_or(reference_.value()).naive.front();
}

Expected SwappedCall::expected_of(const Reference& reference, std::size_t output) const {
  const at::Tensor& naive = reference.naive[output];
  const at::Tensor exact = reference.exact[output].to(at::kDouble);
  at::ScalarType precision = naive.scalar_type();
  for (const LayerValue& input : inputs_) {
    if (input.tensor.is_floating_point()) {
      precision = coarser(precision, precision_in_force(input.tensor, false)).value();
    }
  }
  // As for a layer: a few roundings, and in fp32 room for fast forms of exp and tanh.
  const double roundings = std::max(2.0, 1e-4 / epsilon_of(precision));
  return detail::expect(exact, naive, precision, {}, {.roundings = roundings});
}

Expected SwappedCall::expect(const Tensors& tensors, const at::Tensor& /*rows*/) const {
  const bool are_own = std::ranges::equal(tensors, this->tensors(), &at::Tensor::is_same);
  return expected_of((are_own ? reference_ : reference_for(tensors)).value_or(reference_.value()),
                     0);
}

void SwappedCall::test_further(Inspection& found, const at::Tensor& /*output*/,
                               const Expected& /*expected*/, const Scrutiny& scrutiny) const {
  const Reference& reference = reference_.value();
  const Tensors outputs = reference.naive.size() > 1 && !scrutiny.tolerance
                              ? invocation_.repeat(Version::swapped, tensors()).value_or(Tensors())
                              : Tensors();
  // A kernel may leave out what nothing reads, and whole numbers change at a tie.
  for (std::size_t i = 1; outputs.size() == reference.naive.size() && i < outputs.size(); ++i) {
    const auto symptom = reference.naive[i].is_floating_point()
                             ? mismatch(outputs[i], expected_of(reference, i))
                             : std::nullopt;
    if (symptom) {
      found.add(fmt::format("in output {}, {}", i + 1, *symptom), std::nullopt);
      return;
    }
  }
}

void SwappedCall::save(const std::filesystem::path& file) const {
  NamedTensors named;
  for (const auto& [name, tensor] : inputs_) {
    named.emplace(stored_name(named.size(), name), tensor.detach());
  }
  StoredMetadata settings = strides_of(named);
  settings.insert({{"swap", target_}, {"layer", layer_}, {"arguments", invocation_.settings()}});
  write_safetensors(file, named, settings);
}

SavedInvocation read_invocation(const std::filesystem::path& file, const std::string& target,
                                at::Device device) {
  const SafetensorsFile stored(file);
  StoredMetadata settings = stored.read_metadata();
  if (settings["swap"] != target) {
    throw InputError(fmt::format("{} is no saved call of {}{}", file.string(), target,
                                 settings["swap"].empty() ? "" : ", but of " + settings["swap"]));
  }
  SavedInvocation saved{settings["layer"], settings["arguments"]};
  const NamedTensors tensors = stored.read_all();
  while (saved.inputs.size() < tensors.size()) {
    const std::string prefix = stored_name(saved.inputs.size(), "");
    const auto named = tensors.lower_bound(prefix);
    if (named == tensors.end() || !named->first.starts_with(prefix)) {
      throw InputError(fmt::format("{} lacks its tensor {}", file.string(), saved.inputs.size()));
    }
    saved.inputs.push_back({named->first.substr(prefix.size()),
                            with_saved_strides(named->second.to(device), settings, named->first)});
  }
  return saved;
}

}  // namespace torchlap::detail
