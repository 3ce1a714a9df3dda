#include "job/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

namespace samples {
namespace {

namespace sg = shardgrad;

/// The width of the terminal that standard output is, or 0.
int terminal_columns() {
  // mpirun gives its ranks a pseudo-terminal even when its own output is a file or a pipe.
  if (isatty(STDOUT_FILENO) == 0 || std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return 0;
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string clock_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::lround(seconds));
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

double peak_rss_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

Progress::Progress(const sg::World& world, std::int64_t done, std::int64_t steps, double items,
                   std::string unit, std::string name)
    : shown_(world.rank() == 0),
      columns_(terminal_columns()),
      device_(world.device()),
      first_(done),
      steps_(steps),
      items_(items),
      unit_(std::move(unit)),
      name_(std::move(name)) {}

void Progress::end_line() {
  if (std::exchange(bar_open_, false)) std::puts("");
}

double Progress::step(std::int64_t step, double loss) {
  using Seconds = std::chrono::duration<double>;
  const Clock::time_point now = Clock::now();
  const double milliseconds = 1e3 * Seconds(now - std::exchange(last_step_, now)).count();
  const bool due = step == first_ + 1 || step == steps_ ||
                   Seconds(now - last_shown_).count() >= (columns_ > 0 ? 0.1 : 5);
  if (!shown_ || !due) return milliseconds;
  last_shown_ = now;

  const double pace = Seconds(now - start_).count() / static_cast<double>(step - first_);
  const double peak = device_.type == sg::DeviceType::Cpu
                          ? peak_rss_mib()
                          : static_cast<double>(sg::memory_stats().peak_allocated_bytes) / 0x1p20;
  const std::string figures = fmt::format(
      "{}/{}  loss {:.4f}  {:.0f} {}/s  {} left  peak {:.0f} MiB", step, steps_, loss,
      items_ / pace, unit_, clock_time(pace * static_cast<double>(steps_ - step)), peak);
  if (columns_ == 0) {
    fmt::print("{} {}\n", name_, figures);
  } else {
    const std::string title = name_ == "step" ? "" : name_ + " ";
    const std::int64_t width =
        std::clamp<std::int64_t>(columns_ - std::ssize(title) - std::ssize(figures) - 4, 0, 30);
    fmt::print("\r{}[{:.<{}}] {}\x1b[K", title, std::string(width * step / steps_, '#'), width,
               figures);
    bar_open_ = true;
  }
  std::fflush(stdout);
  return milliseconds;
}

}  // namespace samples
