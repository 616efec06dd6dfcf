// Libraries that the programs load at run time, so that they start on any host.
#pragma once

namespace flotilla {

struct PluginName {
  const char* stem;      // Of libflotilla_STEM.so, and of its one symbol, flotilla_STEM_plugin.
  const char* title;     // For people.
  const char* variable;  // It may name the file.
  const char* advice;    // For when there is none.
};

// The file is in lib/ or lib/flotilla/ beside the programs' folder. Returns what its symbol gives
// to a program of this version, or throws an InputError that says what is wrong.
const void* load_plugin(const PluginName& name);

}  // namespace flotilla
