#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "attention/cases/case_tensors.hpp"
#include "calls/operators.hpp"
#include "pipelines/kernels/trials.hpp"
#include "torchlap/attention/scope.hpp"
#include "torchlap/core/error.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::detail {
namespace {

using attention::Causal;
using attention::Layout;
using attention::Problem;

/// For a kernel that takes only pages, on a case that names no size.
constexpr std::int64_t kDefaultPage = 32;

/// A case's tensors in one layout.
struct PackedCase {
  Problem problem;
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  /// Dense layouts: where each valid query is among the batch * q rows.
  at::Tensor query_rows{};
};

PackedCase make_varlen_case(const CaseSpec& spec, const Cell& cell, at::ScalarType dtype) {
  Problem problem{.layout = Layout::varlen,
                  .device = cell.device,
                  .dtype = dtype,
                  .batch = spec.batch,
                  .heads = spec.heads,
                  .kv_heads = spec.heads / spec.group,
                  .head_dim = spec.dim,
                  .causal = spec.causal,
                  .q_offsets = {0},
                  .kv_offsets = {0}};
  for (std::int64_t i = 0; i < spec.batch; ++i) {
    problem.q_offsets.push_back(problem.q_offsets.back() + spec.queries_of(i));
    problem.kv_offsets.push_back(problem.kv_offsets.back() + spec.keys_of(i));
    problem.q_length = std::max(problem.q_length, spec.queries_of(i));
    problem.kv_length = std::max(problem.kv_length, spec.keys_of(i));
  }
  const std::array keys{problem.kv_offsets.back(), problem.kv_heads, problem.head_dim};
  return {problem,
          case_tensor({problem.q_offsets.back(), problem.heads, problem.head_dim}, cell, dtype, 0),
          case_tensor(keys, cell, dtype, 1), case_tensor(keys, cell, dtype, 2)};
}

/// bool [batch, length], on the CPU.
at::Tensor valid_slots(const Sizes& offsets, std::int64_t length, bool pad_left) {
  const at::Tensor valid = at::arange(length) < at::tensor(offsets).diff().unsqueeze(1);
  return pad_left ? valid.flip(1) : valid;
}

/// Tokens [tokens, heads, dim] put at `rows` of zeros [outer, inner, heads, dim].
at::Tensor scatter_tokens(const at::Tensor& tokens, const at::Tensor& rows, std::int64_t outer,
                          std::int64_t inner) {
  return tokens.new_zeros({outer * inner, tokens.size(1), tokens.size(2)})
      .index_copy_(0, rows.to(tokens.device()), tokens)
      .unflatten(0, {outer, inner});
}

PackedCase pack_dense_case(const PackedCase& varlen, const CaseSpec& spec, Layout layout) {
  Problem problem = varlen.problem;
  // The padding goes on the side away from where queries and keys line up.
  const bool pad_left = problem.causal == Causal::bottom_right;
  const at::Tensor queries = valid_slots(std::exchange(problem.q_offsets, {}), spec.q, pad_left);
  const at::Tensor keys = valid_slots(std::exchange(problem.kv_offsets, {}), spec.kv, pad_left);
  problem.layout = layout;
  problem.q_length = spec.q;
  problem.kv_length = spec.kv;
  if (!queries.all().item<bool>()) {
    problem.query_mask = queries;
  }
  if (!keys.all().item<bool>()) {
    problem.mask = keys.view({spec.batch, 1, 1, spec.kv});
  }
  const auto rows = [](const at::Tensor& valid) { return valid.flatten().nonzero().flatten(); };
  const auto pack = [&](const at::Tensor& tokens, const at::Tensor& valid) {
    const at::Tensor dense = scatter_tokens(tokens, rows(valid), valid.size(0), valid.size(1));
    return layout == Layout::bhsd ? dense.transpose(1, 2).clone(at::MemoryFormat::Contiguous)
                                  : dense;
  };
  return {problem, pack(varlen.query, queries), pack(varlen.key, keys), pack(varlen.value, keys),
          rows(queries).to(problem.device)};
}

/// The blocks are shuffled, as they are in a cache that has been in use.
PackedCase pack_paged_case(const PackedCase& varlen, std::int64_t page, std::uint64_t seed) {
  Problem problem = varlen.problem;
  const std::int64_t width = (problem.kv_length + page - 1) / page;
  const std::int64_t blocks = problem.batch * width;
  const at::Tensor table =
      at::randperm(blocks, at::make_generator<at::CPUGeneratorImpl>(seed), at::kLong)
          .view({problem.batch, width});
  const at::Tensor slots = (table.unsqueeze(2) * page + at::arange(page)).flatten(1);
  const at::Tensor rows = slots.masked_select(valid_slots(problem.kv_offsets, width * page, false));
  problem.layout = Layout::paged;
  problem.block_size = page;
  problem.block_table = table.to(at::kInt);
  return {problem, varlen.query, scatter_tokens(varlen.key, rows, blocks, page),
          scatter_tokens(varlen.value, rows, blocks, page)};
}

Layout layout_for_case(const CaseSpec& spec) {
  const std::vector<Layout> layouts = attention::current_layouts();
  const auto found = std::ranges::find_if(
      layouts, [&](Layout layout) { return (layout == Layout::paged) == (spec.page > 0); });
  return found == layouts.end() ? layouts.front() : *found;
}

class AttentionCaseTrial : public KernelTrial {
 public:
  AttentionCaseTrial(const CaseSpec& spec, const Cell& cell, at::ScalarType dtype) {
    const PackedCase& varlen = *cell.shared<PackedCase>(
        [&] {
          const std::int64_t kv_heads = spec.heads / spec.group;
          const auto rows = static_cast<double>(spec.batch) *
                            (static_cast<double>(spec.q * spec.heads) +
                             static_cast<double>((spec.kv + spec.page) * kv_heads));
          // Two tensors a row, as varlen, as packed, and in the making.
          require_case_memory(
              rows * static_cast<double>(spec.dim * 2 * (2 * c10::elementSize(dtype) + 4)),
              cell.device);
          return make_varlen_case(spec, cell, dtype);
        },
        "varlen");
    const Layout layout = layout_for_case(spec);
    notes_["layout"] = attention::detail::layout_name(layout);
    packed_ = cell.shared<PackedCase>(
        [&] {
          return layout == Layout::paged
                     ? pack_paged_case(varlen, spec.page > 0 ? spec.page : kDefaultPage, cell.seed)
                     : pack_dense_case(varlen, spec, layout);
        },
        notes_["layout"]);
    attend_ = attention::plan(packed_->problem);
    flops_ = attention::flops(varlen.problem);
    bytes_ = 2.0 * static_cast<double>(varlen.query.nbytes() + varlen.key.nbytes());
  }

  Tensors inputs() const override { return {packed_->query, packed_->key, packed_->value}; }

 private:
  std::optional<std::string> check(const CheckContext& context) override {
    const Outputs tokens{{"tokens", valid_tokens(context.outputs.at("output"))}};
    const auto baseline = context.baseline.find("tokens");
    return context.compare(tokens, baseline == context.baseline.end() ? tokens : Outputs{*baseline},
                           packed_->problem.dtype);
  }

  Outputs call(Lap& lap) override {
    Outputs outputs{{"output", attend_(packed_->query, packed_->key, packed_->value)}};
    if (lap.checking()) {
      outputs.emplace("tokens", valid_tokens(outputs.at("output")));
    }
    return outputs;
  }

  /// [tokens, heads, dim], in which outputs of different layouts can be compared.
  at::Tensor valid_tokens(const at::Tensor& output) const {
    if (!packed_->query_rows.defined() || output.sizes() != packed_->query.sizes()) {
      return output;
    }
    const at::Tensor rows =
        packed_->problem.layout == Layout::bhsd ? output.transpose(1, 2) : output;
    return rows.flatten(0, 1).index_select(0, packed_->query_rows.to(output.device()));
  }

  std::shared_ptr<const PackedCase> packed_;
  attention::Attend attend_;
};

/// A case that is not plain, on the very tensors that conformance would give a kernel.
class ConformanceCaseTrial : public KernelTrial {
 public:
  ConformanceCaseTrial(const CaseSpec& spec, const Cell& cell)
      : tensors_(cell.shared<attention::detail::CaseTensors>([&] {
          const CaseSpec whole =
              attention::detail::completed(spec, {Layout::bhsd, Layout::paged}, cell.dtype);
          attention::detail::require_room(whole, cell.device);
          return attention::detail::CaseTensors(whole, cell.device);
        })),
        attend_(attention::plan(tensors_->problem)) {
    const auto& [query, key, value] = tensors_->inputs;
    notes_["layout"] = attention::detail::layout_name(tensors_->problem.layout);
    flops_ = attention::flops(tensors_->problem);
    // Unused blocks of a paged cache are not read.
    const Problem& problem = tensors_->problem;
    const std::int64_t keys =
        problem.kv_offsets.empty() ? problem.batch * problem.kv_length : problem.kv_offsets.back();
    const std::int64_t rows = query.numel() / problem.head_dim + keys * problem.kv_heads;
    bytes_ = static_cast<double>(rows * (problem.head_dim + value.size(-1)) * query.element_size());
  }

  Tensors inputs() const override {
    return {tensors_->inputs.query, tensors_->inputs.key, tensors_->inputs.value};
  }

 private:
  std::optional<std::string> check(const CheckContext& context) override {
    return context.compare(without_padding(context.outputs), without_padding(context.baseline),
                           tensors_->problem.dtype);
  }

  Outputs call(Lap& /*lap*/) override {
    const auto& [query, key, value] = tensors_->inputs;
    return {{"output", attend_(query, key, value)}};
  }

  /// Right kernels differ on the rows that are padding.
  Outputs without_padding(Outputs outputs) const {
    const at::Tensor rows =
        attention::detail::ignored_rows(tensors_->problem, attention::detail::EmptyRows::finite);
    for (auto& [name, output] : outputs) {
      if (rows.defined() && at::is_expandable_to(rows.sizes(), output.sizes())) {
        output = output.masked_fill(rows.to(output.device()), 0);
      }
    }
    return outputs;
  }

  std::shared_ptr<const attention::detail::CaseTensors> tensors_;
  attention::Attend attend_;
};

}  // namespace

std::unique_ptr<Trial> bind_attention(const CaseSpec& spec, const Cell& cell) {
  const auto& convolutions = cell.backend.replacements;
  if (!convolutions.empty() && !cell.backend.attention) {
    throw Unsupported(fmt::format("{} is a convolution, and this is an attention case",
                                  convolutions.back()->name));
  }
  if (!convolutions.empty() &&
      cell.workload.params.get("memory_format", "contiguous") != "contiguous") {
    throw Unsupported("attention has no memory format to choose");
  }
  const at::ScalarType dtype = spec.dtype.value_or(cell.dtype);
  if (c10::elementSize(dtype) == 1) {
    throw Unsupported(
        fmt::format("ATen's attention has no equivalent of {}", find_element_type(dtype)->name));
  }
  if (!spec.is_plain()) {
    return std::make_unique<ConformanceCaseTrial>(spec, cell);
  }
  return std::make_unique<AttentionCaseTrial>(spec, cell, dtype);
}

}  // namespace torchlap::detail
