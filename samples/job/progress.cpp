#include "job/progress.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <utility>

namespace samples {
namespace {

namespace sg = shardgrad;

int columns_of(int terminal) {
  winsize size{};
  return ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

/// The width of the terminal that standard output ends in, or 0.
int terminal_columns() {
  if (isatty(STDOUT_FILENO) == 0) return 0;
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return columns_of(STDOUT_FILENO);
  // mpirun gives its ranks a pseudo-terminal wherever its own output goes, so it is the one to ask.
  std::error_code unknown;
  const std::string theirs = fmt::format("/proc/{}/fd/1", getppid());
  if (!std::filesystem::is_character_file(theirs, unknown) ||
      std::filesystem::read_symlink(theirs, unknown) ==
          std::filesystem::read_symlink("/proc/self/fd/1", unknown)) {
    return 0;
  }
  const int output = open(theirs.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (output < 0) return 0;
  const int columns = isatty(output) != 0 ? columns_of(output) : 0;
  close(output);
  return columns;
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
    // It ends the line and goes up again, since mpirun may pass on only whole lines.
    fmt::print("\r{}[{:.<{}}] {}\x1b[K\n\x1b[A", title, std::string(width * step / steps_, '#'),
               width, figures);
    bar_open_ = true;
  }
  std::fflush(stdout);
  return milliseconds;
}

}  // namespace samples
