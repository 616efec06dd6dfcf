#include "net/message.h"

#include <algorithm>

namespace flotilla::net {

namespace {

using flatbuffers::Table;
using flatbuffers::TypeTable;

flatbuffers::voffset_t slot_of(size_t field) {
  return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
}

// The type of the tables in a field, or null. A union's tag is the field before it.
const TypeTable* inner_type(const Table& table, const TypeTable& type, size_t field) {
  const TypeTable* inner = type.type_refs[type.type_codes[field].sequence_ref]();
  if (inner->st == flatbuffers::ST_UNION) {
    const auto tag = table.GetField<uint8_t>(slot_of(field - 1), 0);
    if (tag == 0 || tag >= inner->num_elems) return nullptr;
    inner = inner->type_refs[inner->type_codes[tag].sequence_ref]();
  }
  return inner->st == flatbuffers::ST_TABLE ? inner : nullptr;
}

bool field_is_aligned(const Table& table, const TypeTable& type, size_t field) {
  const flatbuffers::TypeCode code = type.type_codes[field];
  const flatbuffers::voffset_t slot = slot_of(field);
  switch (code.base_type) {
    case flatbuffers::ET_LONG:
    case flatbuffers::ET_ULONG:
    case flatbuffers::ET_DOUBLE: {
      if (!code.is_repeating || !table.CheckField(slot)) return true;
      const auto& list = *table.GetPointer<const flatbuffers::Vector<uint8_t>*>(slot);
      return list.size() == 0 || reinterpret_cast<uintptr_t>(list.Data()) % sizeof(uint64_t) == 0;
    }
    case flatbuffers::ET_SEQUENCE: {
      const TypeTable* inner = table.CheckField(slot) ? inner_type(table, type, field) : nullptr;
      if (inner == nullptr) return true;
      const auto aligned = [&](const Table* item) { return lists_are_aligned(*item, *inner); };
      if (!code.is_repeating) return aligned(table.GetPointer<const Table*>(slot));
      const auto& list =
          *table.GetPointer<const flatbuffers::Vector<flatbuffers::Offset<Table>>*>(slot);
      return std::all_of(list.begin(), list.end(), aligned);
    }
    default:
      return true;
  }
}

}  // namespace

bool lists_are_aligned(const Table& table, const TypeTable& type) {
  for (size_t field = 0; field < type.num_elems; ++field)
    if (!field_is_aligned(table, type, field)) return false;
  return true;
}

}  // namespace flotilla::net
