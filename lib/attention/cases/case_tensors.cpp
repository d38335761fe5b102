#include "attention/cases/case_tensors.hpp"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "attention/cases/capture.hpp"
#include "attention/cases/case_masks.hpp"
#include "attention/cases/case_values.hpp"
#include "attention/cases/saved_call.hpp"
#include "torchlap/timing/device.hpp"

namespace torchlap::attention::detail {
namespace {

constexpr std::int64_t kDefaultTestPage = 16;
/// Of a case's inputs, and of its scores.
constexpr double kMaxCaseElements = 1 << 28;

Layout layout_among(const std::vector<Layout>& layouts, const CaseSpec& spec) {
  if (spec.mask != MaskPattern::none) {
    const bool has_only_bshd = std::ranges::count(layouts, Layout::bhsd) == 0 &&
                               std::ranges::count(layouts, Layout::bshd) > 0;
    return has_only_bshd ? Layout::bshd : Layout::bhsd;
  }
  const Layout wanted = spec.page > 0 ? Layout::paged : Layout::bhsd;
  return std::ranges::count(layouts, wanted) > 0 ? wanted : layouts.front();
}

/// One that rests on the same claims.
View nearest_view(const at::Tensor& input) {
  if (input.is_contiguous()) {
    return View::contiguous;
  }
  if (std::ranges::count(input.strides(), 0) > 0) {
    return View::expanded_heads;
  }
  return input.stride(-1) == 1 ? View::sliced : View::stepped;
}

CaseSpec describe_saved_call(const std::string& file) {
  const auto [problem, inputs] = load_call(file, at::kCPU);
  CaseSpec spec = capture(problem).spec;
  spec.layout = problem.layout;
  spec.file = file;
  for (const at::Tensor& input : {inputs.query, inputs.key, inputs.value}) {
    spec.view = std::max(spec.view, nearest_view(input));
  }
  if (problem.mask.defined() && !problem.mask.is_contiguous()) {
    spec.mask_view = SideView::sliced;
  }
  return spec;
}

}  // namespace

CaseSpec completed(CaseSpec spec, const std::vector<Layout>& layouts, at::ScalarType dtype) {
  if (!spec.file.empty()) {
    spec = describe_saved_call(spec.file);
  }
  if (!spec.layout) {
    spec.layout = layout_among(layouts, spec);
    if (!is_dense(*spec.layout) && spec.lengths.empty()) {
      spec.lengths.assign(spec.batch, spec.kv);
    }
  }
  spec.dtype = spec.dtype.value_or(dtype);
  if (spec.layout == Layout::paged && spec.page == 0) {
    spec.page = kDefaultTestPage;
  }
  if (c10::elementSize(*spec.dtype) == 1) {
    throw InputError("dtype must be fp32, fp16, bf16 or fp64");
  }
  return spec;
}

bool is_large(const CaseSpec& spec) {
  const auto tokens = static_cast<double>(spec.batch * spec.heads) *
                      static_cast<double>(std::max(spec.q, spec.kv + 4 * spec.page));
  const std::int64_t width = std::max({spec.dim, spec.value_dim, std::min(spec.q, spec.kv)});
  return spec.has_view(View::far) || tokens * static_cast<double>(width) > kMaxCaseElements;
}

bool is_heavy(const CaseSpec& spec) {
  return spec.scores() > 1 << 21 || spec.input_elements() > 1 << 21;
}

bool is_small(const CaseSpec& spec) {
  return spec.scores() <= 1 << 15 && spec.input_elements() <= 1 << 16;
}

void require_room(const CaseSpec& spec, at::Device device) {
  // Each is also held as a copy, as what the kernel makes of it, and in the reference's dtype.
  const double bytes =
      24 * spec.input_elements() + (has_repeating_mask(spec) ? 7 : 24) * spec.mask_elements() +
      (spec.has_view(View::far) ? kFarElements * static_cast<double>(c10::elementSize(*spec.dtype))
                                : 0);
  const auto available = static_cast<double>(available_memory(device));
  if (bytes > available) {
    throw Unsupported(fmt::format("the case needs about {:.3g} GB, and {} has {:.3g} GB free",
                                  bytes / 1e9, device.str(), available / 1e9));
  }
}

CaseTensors::CaseTensors(const CaseSpec& spec, at::Device device)
    : problem{.layout = spec.layout.value(),
              .device = device,
              .dtype = spec.dtype.value(),
              .batch = spec.batch,
              .heads = spec.heads,
              .kv_heads = spec.heads / spec.group,
              .q_length = spec.q,
              .kv_length = spec.kv,
              .head_dim = spec.dim,
              .causal = spec.causal,
              .window = spec.window,
              .scale = spec.scale,
              .ahead = spec.ahead},
      spec_(spec),
      generator_(at::detail::createCPUGenerator(spec.seed)) {
  if (!spec.file.empty()) {
    SavedCall call = load_call(spec.file, device);
    problem = std::move(call.problem);
    inputs = std::move(call.inputs);
    return;
  }
  if (spec.value_dim > 0) {
    problem.value_dim = spec.value_dim;
  }
  problem.is_literal = spec.index_view != SideView::contiguous;
  problem.index_stride = spec.index_view == SideView::stepped ? 2 : 1;
  if (spec.has_lengths()) {
    take_lengths();
  } else if (!is_dense(problem.layout)) {
    draw_lengths();
  }
  if (spec.layout == Layout::paged) {
    problem.block_size = spec.page;
    problem.block_table = draw_blocks();
  }
  add_inputs();
  if (spec.layout == Layout::paged) {
    problem.block_table = memory_.place(problem.block_table, spec.index_view);
  }
  if (spec.mask != MaskPattern::none) {
    add_mask();
  }
  refill();
  add_features();
}

std::int64_t CaseTensors::below(std::int64_t bound) {
  return at::randint(bound, {1}, generator_, at::kLong).item<std::int64_t>();
}

at::Tensor CaseTensors::noise(at::IntArrayRef sizes) {
  return at::randn(sizes, generator_, at::kFloat).to(problem.device);
}

void CaseTensors::draw_lengths() {
  problem.q_offsets = problem.kv_offsets = {0};
  const std::int64_t longest = below(spec_.batch);
  for (std::int64_t i = 0; i < spec_.batch; ++i) {
    const auto draw = [&](std::int64_t most) {
      const std::int64_t kind = below(5);  // empty, one token, or any length
      return i == longest ? most : (kind < 2 ? kind : 1 + below(most));
    };
    const std::int64_t queries = draw(spec_.q);
    problem.q_offsets.push_back(problem.q_offsets.back() + queries);
    problem.kv_offsets.push_back(problem.kv_offsets.back() +
                                 (spec_.q == spec_.kv ? queries : draw(spec_.kv)));
  }
}

void CaseTensors::take_lengths() {
  Indices keys(spec_.batch);
  Indices queries(spec_.batch);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    keys[i] = spec_.keys_of(i);
    queries[i] = spec_.queries_of(i);
  }
  if (is_dense(problem.layout)) {
    // The padding is on the side away from where queries and keys line up.
    const auto valid = [&](const Indices& lengths, std::int64_t longest) {
      const at::Tensor first = at::arange(longest) < at::tensor(lengths).unsqueeze(1);
      return spec_.causal == Causal::bottom_right ? first.flip(1) : first;
    };
    problem.mask = valid(keys, spec_.kv).view({spec_.batch, 1, 1, spec_.kv}).to(problem.device);
    if (std::ranges::min(queries) < spec_.q) {
      problem.query_mask = valid(queries, spec_.q);
    }
    return;
  }
  problem.q_length = std::ranges::max(queries);
  problem.kv_length = std::ranges::max(keys);
  problem.q_offsets = problem.kv_offsets = {0};
  std::partial_sum(queries.begin(), queries.end(), std::back_inserter(problem.q_offsets));
  std::partial_sum(keys.begin(), keys.end(), std::back_inserter(problem.kv_offsets));
}

at::Tensor CaseTensors::draw_blocks() {
  const std::int64_t most = (spec_.kv + spec_.page - 1) / spec_.page;
  const std::int64_t blocks = spec_.batch * most + 2;
  // Entries past a sequence's end name blocks that exist, and hold NaN.
  Problem drawn = problem;
  drawn.block_table = at::randperm(blocks, generator_, at::kInt)
                          .narrow(0, 0, spec_.batch * most)
                          .view({spec_.batch, most});
  const Indices slots = spec_.freed_pages ? slots_to_gather(drawn) : key_slots(drawn);
  unused_slots_ = at::ones({blocks * spec_.page}, at::kBool)
                      .index_fill_(0, upload(slots, at::kCPU), false)
                      .view({blocks, spec_.page, 1, 1})
                      .to(problem.device);
  return drawn.block_table.to(problem.device);
}

void CaseTensors::add_inputs() {
  const std::int64_t blocks = unused_slots_.defined() ? unused_slots_.size(0) : 0;
  const auto [query, key, value] = memory_.allocate_inputs(problem, spec_.views(), blocks);
  writable = {query.variable_data(), key.variable_data(), value.variable_data()};
  const auto expanded = [&](const at::Tensor& cache) {
    const at::DimVector sizes = key_sizes(problem, cache.size(-1), blocks);
    return cache.sizes() == at::IntArrayRef(sizes) ? cache : cache.expand(sizes);
  };
  inputs = {query, expanded(key), expanded(value)};
}

void CaseTensors::add_mask() {
  mask_ = memory_.place(draw_mask(spec_, generator_).to(problem.device), spec_.mask_view);
  problem.mask = spec_.mask_view == SideView::expanded
                     ? mask_.expand({spec_.batch, spec_.heads, spec_.q, spec_.kv})
                     : mask_;
  if (!spec_.q_padding.empty()) {
    problem.query_mask = valid_tokens(spec_.q_padding, spec_.batch, spec_.q);
  }
  if (spec_.mask == MaskPattern::given && spec_.mask_shape[2] == 'q') {
    drop_reach(problem);
  }
}

void CaseTensors::add_features() {
  problem.softcap = spec_.softcap;
  if (spec_.sinks) {
    // Near the log-sum-exp of normal scores, so that each takes a share of the weight.
    problem.sinks = memory_.place(noise({spec_.heads}) + std::log(spec_.kv), spec_.feature_view);
  }
  if (spec_.log_sum_exp) {
    problem.log_sum_exp =
        placed(at::zeros(log_sum_exp_sizes(problem), options_of(problem).dtype(at::kFloat)),
               spec_.feature_view);
  }
}

void CaseTensors::refill() {
  const Inputs drawn = draw_values(spec_, problem, writable, generator_);
  writable.query.copy_(drawn.query);
  writable.key.copy_(drawn.key);
  writable.value.copy_(drawn.value);
  if (unused_slots_.defined()) {
    for (const at::Tensor& cache : {writable.key, writable.value}) {
      cache.masked_fill_(unused_slots_, std::numeric_limits<double>::quiet_NaN());
    }
  }
}

at::Tensor CaseTensors::draw_gradient(bool of_sums, const at::Tensor& ignored) {
  const at::DimVector sizes =
      of_sums ? log_sum_exp_sizes(problem) : query_sizes(problem, value_dim_of(problem));
  const at::ScalarType dtype = of_sums ? at::kFloat : problem.dtype;
  const SideView view = spec_.gradient_view;
  const bool spares_rows = ignored.defined() && ignored.any().item<bool>();
  at::DimVector drawn_sizes = sizes;
  if (view == SideView::expanded && !spares_rows) {  // as `sum().backward()` gives
    drawn_sizes = {1};
  } else if (view == SideView::expanded && !of_sums) {
    drawn_sizes.back() = 1;
  }
  at::Tensor drawn = noise(drawn_sizes).to(dtype);
  if (spares_rows) {
    drawn.masked_fill_(of_sums ? ignored.squeeze(-1) : ignored, 0);
  }
  if (view == SideView::expanded) {
    return drawn.expand(sizes);
  }
  // Models swap the output's heads and tokens.
  return view == SideView::transposed && drawn.dim() > 2
             ? drawn.transpose(-3, -2).contiguous().transpose(-3, -2)
             : placed(drawn, view);
}

bool CaseTensors::redraw_mask_or_table() {
  if (problem.layout == Layout::paged) {
    problem.block_table.copy_(draw_blocks());
    refill();
    return true;
  }
  if (!mask_.defined() || spec_.mask == MaskPattern::given) {
    return false;
  }
  mask_.copy_(draw_mask(spec_, generator_));
  return true;
}

std::vector<at::Tensor> CaseTensors::memory() const {
  std::vector<at::Tensor> tensors =
      spec_.file.empty() ? memory_.buffers() : std::vector{inputs.query, inputs.key, inputs.value};
  for (const at::Tensor& extra :
       {mask_.defined() ? at::Tensor() : problem.mask, problem.block_table, problem.sinks}) {
    if (extra.defined()) {
      tensors.push_back(extra);
    }
  }
  return tensors;
}

}  // namespace torchlap::attention::detail
