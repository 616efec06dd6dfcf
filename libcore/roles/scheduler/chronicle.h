#pragma once

#include "roles/run/output_folder.h"
#include "watch/history.h"
#include "watch/monitor.h"

namespace flotilla::roles {

// How a leading scheduler shows its job: in the log, on a terminal, on its HTTP port, to
// TensorBoard, and at the end in a report.
class Chronicle {
 public:
  Chronicle(const Job& job, const OutputFolder& output, watch::Monitor& monitor);
  ~Chronicle() { log::set_footer(""); }

  watch::Recorder& recorder() { return recorder_; }
  void say(log::Level level, const std::string& line);
  // To be called on every turn. `status` is asked only now and then.
  void tick(const std::function<wire::StatusT()>& status, double now);
  void conclude(const wire::StatusT& status, const Summary& summary);

 private:
  void show_progress(const wire::StatusT& status, double now);

  const OutputPaths paths_;
  watch::Monitor& monitor_;
  watch::Recorder recorder_;
  double shown_at_ = 0;
  double logged_at_ = 0;
};

}  // namespace flotilla::roles
