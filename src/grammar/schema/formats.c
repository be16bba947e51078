/* String formats, as patterns. Each takes the usual spellings of its format, and nothing outside it. */
#include "grammar/schema/pattern.h"

#define YEAR "(?:[1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURTH "(?:0[48]|[2468][048]|[13579][26])"
#define DATE \
    "(?:" YEAR "-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)" \
    "|(?:\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR_MINUTE "(?:[01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_MINUTE ":[0-5]\\d(?:\\.\\d{1,9})?(?:Z|[-+]" HOUR_MINUTE ")"

#define COUNT "\\d{1,9}"
#define CLOCK_SPAN "T(?:" COUNT "H(?:" COUNT "M(?:" COUNT "S)?)?|" COUNT "M(?:" COUNT "S)?|" COUNT "S)"
#define DAY_SPAN "(?:" COUNT "Y(?:" COUNT "M(?:" COUNT "D)?)?|" COUNT "M(?:" COUNT "D)?|" COUNT "D)"

#define HEX "[0-9a-fA-F]"
#define UUID(version, variant) "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}$"
#define OCTET "(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(?:\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(more) "(?:" GROUP "(?::" GROUP "){0," #more "})?"
#define IPV6_GAP(before, after) "|(?:" GROUP ":){" #before "}:" GROUPS(after)
#define IPV6 \
    "(?:(?:" GROUP ":){7}" GROUP "|::" GROUPS(6) "|::ffff:" IPV4 IPV6_GAP(1, 5) IPV6_GAP(2, 4) IPV6_GAP(3, 3) \
        IPV6_GAP(4, 2) IPV6_GAP(5, 1) IPV6_GAP(6, 0) "|(?:" GROUP ":){7}:)"

#define LABEL "[a-zA-Z0-9]+(?:-[a-zA-Z0-9]+)*"
#define SHORT_LABELS "(?=[-a-zA-Z0-9]{1,63}(?:\\.[-a-zA-Z0-9]{1,63})*$)"
#define MAILBOX "[-a-zA-Z0-9_+%']+"
#define EMAIL "^" MAILBOX "(?:\\." MAILBOX ")*@(?:" LABEL "\\.)+[a-zA-Z]{2,}$"

#define URI_TEXT(more) "(?:[-a-zA-Z0-9._~!$&'()*+,;=" more "]|%" HEX "{2})"
#define SEGMENTS "(?:/" URI_TEXT(":@") "*)*"
#define QUERY "(?:\\?" URI_TEXT(":@/?") "*)?(?:#" URI_TEXT(":@/?") "*)?"
#define HOST "(?:" URI_TEXT(":") "+@)?(?:" LABEL "(?:\\." LABEL ")*|\\[" IPV6 "\\])(?::\\d{1,5})?"
#define URI \
    "(?:[a-z][-a-z0-9+.]{0,15}://" HOST SEGMENTS "|file://" \
    "/" URI_TEXT(":@/") "*|(?:mailto|urn|tel|data):" URI_TEXT(":@") "+" SEGMENTS ")" QUERY
#define URI_REFERENCE "^(?:" URI "|/?(?:" URI_TEXT("@") "+" SEGMENTS ")?" QUERY ")$"

#define BASE64(digit) "^(?:" digit "{4})*(?:" digit "[AQgw]==|" digit "{2}[AEIMQUYcgkosw048]=)?$"

static const struct {
    const char *name, *pattern;
} formats[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(?:" DAY_SPAN "(?:" CLOCK_SPAN ")?|" CLOCK_SPAN "|" COUNT "W)$"},
    {"email", EMAIL},
    {"idn-email", EMAIL},
    {"hostname", "^(?=.{1,253}$)" SHORT_LABELS LABEL "(?:\\." LABEL ")*$"},
    {"ipv4", "^" IPV4 "$"},
    {"ipv6", "^" IPV6 "$"},
    {"ipvanyaddress", "^(?:" IPV4 "|" IPV6 ")$"},
    {"uri", "^" URI "$"},
    {"url", "^" URI "$"},
    {"iri", "^" URI "$"},
    {"uri-reference", URI_REFERENCE},
    {"iri-reference", URI_REFERENCE},
    {"uuid", UUID(HEX, HEX)},
    {"uuid1", UUID("1", "[89abAB]")},
    {"uuid3", UUID("3", "[89abAB]")},
    {"uuid4", UUID("4", "[89abAB]")},
    {"uuid5", UUID("5", "[89abAB]")},
    {"uuid7", UUID("7", "[89abAB]")},
    {"json-pointer", "^(?:/(?:[^/~]|~[01])*)*$"},
    {"base64", BASE64("[a-zA-Z0-9+/]")},
    {"byte", BASE64("[a-zA-Z0-9+/]")},
    {"binary", ""},
    {"password", ""},
    {"path", ""},
};

const char *puna_format_pattern(puna_str format) {
    for (size_t i = 0; i < PUNA_COUNT(formats); i++)
        if (puna_str_is(format, formats[i].name)) return formats[i].pattern;
    return NULL;
}
