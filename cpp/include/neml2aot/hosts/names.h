// How a UMAT or a VUMAT finds its material by CMNAME.
#pragma once

#include <cstddef>

namespace neml2aot {

/// CMNAME has 80 characters, filled up with blanks. A caller in C may end it sooner.
class MaterialName {
public:
  explicit MaterialName(const char* cmname) : text(cmname) {}

  int length() const {
    int n = 0;
    while (!ends(n))
      ++n;
    return n;
  }

  /// CalculiX needs the prefix, and passes on what follows it. Several materials of a
  /// deck can be one law, as NAME--ONE and NAME--TWO. `name` is in upper case.
  bool is(const char* name) const {
    int at = after(0, "ABAQUS", 0);
    at = at ? after(at, "NL", at) : 0;
    while (!ends(at) && text[at] == '_')
      ++at;
    at = after(at, name, -1);
    return at >= 0 && (ends(at) || after(at, "--", 0) || ends(after(at, "_PSTRESS", at)));
  }

  /// Abaqus/Explicit passes a shell as it does a plane-strain element, so the name must tell.
  bool is_plane_stress() const { return length() >= 8 && after(length() - 8, "_PSTRESS", 0); }

private:
  const char* text;

  bool ends(int at) const { return at >= 80 || text[at] == ' ' || !text[at]; }

  /// Where the word ends, if it stands at this place.
  int after(int at, const char* word, int otherwise) const {
    for (; *word; ++word, ++at)
      if (ends(at) || (text[at] >= 'a' && text[at] <= 'z' ? text[at] - 32 : text[at]) != *word)
        return otherwise;
    return at;
  }
};

/// A material with no name takes any.
template <class Call>
struct Material {
  const char* name;
  int (*run)(const Call&);
};

template <class Call, std::size_t count>
inline void dispatch(const Material<Call> (&materials)[count], const char* all, const Call& call) {
  const MaterialName wanted(call.cmname);
  for (const Material<Call>& material : materials)
    if (!material.name || wanted.is(material.name))
      return void(material.run(call));
  call.stop("there is no material '%.*s'. This library has %s.", wanted.length(), call.cmname, all);
}

} // namespace neml2aot
