#include "report/losses_html.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "report/xml.hpp"

namespace torchlap::detail {
namespace {

/// A stored file may hold anything, so nothing but pairs of digits reaches the page.
std::string image_html(std::string_view hex, const std::string& title) {
  std::string escaped;
  for (std::size_t i = 0; i + 1 < hex.size(); i += 2) {
    if (std::ranges::all_of(hex.substr(i, 2),
                            [](unsigned char digit) { return std::isxdigit(digit) != 0; })) {
      escaped.append("%").append(hex.substr(i, 2));
    }
  }
  return fmt::format(R"(<img alt="{}" src="data:image/png,{}">)", attribute_text(title), escaped);
}

std::string excerpt_html(const Excerpt& excerpt, const CellResult& cell) {
  const auto side = [&](const std::string& content, const std::string& title) {
    return excerpt.is_image ? image_html(content, title)
                            : fmt::format(R"(<span class="quiet">{}</span> <b>{}</b>)",
                                          xml_text(excerpt.shared), xml_text(content));
  };
  return fmt::format(
      "<p class=\"caption\">{} on {}, {}</p>\n<div class=\"chart\"><table class=\"excerpt\">\n"
      "<tr><th>baseline</th><th>{}</th></tr>\n<tr><td>{}</td><td>{}</td></tr>\n</table></div>\n",
      xml_text(excerpt.output), xml_text(cell.workload),
      excerpt.is_image ? "the image that differs most" : "in bold from where they part",
      xml_text(cell.backend), side(excerpt.baseline, "baseline"), side(excerpt.own, cell.backend));
}

}  // namespace

std::string losses_html(const std::vector<WorkloadView>& workloads) {
  constexpr int kMaxExcerpts = 12;
  int shown = 0;
  bool has_kl = false;
  bool has_psnr = false;
  std::string excerpts;
  for (const WorkloadView& workload : workloads) {
    for (const CellResult* cell : workload.cells) {
      has_kl = has_kl || (is_lossy(*cell) && cell->metrics.contains("kl_divergence"));
      has_psnr = has_psnr || (is_lossy(*cell) && cell->metrics.contains("psnr"));
      for (const Excerpt& excerpt : cell->excerpts) {
        excerpts += ++shown <= kMaxExcerpts ? excerpt_html(excerpt, *cell) : "";
      }
    }
  }
  std::string html;
  if (has_kl) {
    html +=
        "<p>KL divergence says how far the chances of the next token move. For scale, llama.cpp "
        "gives "
        "Llama 3 8B 0.0014 at 8 bits a weight, 0.031 at about 4 bits, and 0.45 at about 2. Texts "
        "can "
        "part at a near tie however small it is.</p>\n";
  }
  if (has_psnr) {
    html +=
        "<p>PSNR is higher for nearer images, and 6 dB less is twice the error. For scale, right "
        "kernels in half precision differ by 35 to 40 dB after 50 steps of denoising.</p>\n";
  }
  html += excerpts;
  if (shown > kMaxExcerpts) {
    html += fmt::format("<p>results.json has {} more.</p>\n", shown - kMaxExcerpts);
  }
  return html.empty() ? "" : "<h2>What was lost</h2>\n" + html;
}

}  // namespace torchlap::detail
