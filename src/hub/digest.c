#include "hub/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"

bool puna_is_hex(const char *text, size_t digits) {
    return text && strspn(text, "0123456789abcdef") == digits && !text[digits];
}

#if defined(_WIN32)
#include "base/windows/hash.h"

struct puna_digest {
    void *hash;
    size_t length;
    bool ok;
};

puna_status puna_digest_create(puna_digest **out, puna_error *err) {
    *out = puna_calloc(1, sizeof **out);
    return *out ? PUNA_OK : puna_fail_memory(err);
}

static bool begin(puna_digest *digest, bool is_sha1) {
    puna_hash_free(digest->hash);
    digest->hash = puna_hash_create(is_sha1);
    digest->length = (is_sha1 ? PUNA_SHA1_DIGITS : PUNA_SHA256_DIGITS) / 2;
    return digest->hash;
}

void puna_digest_add(puna_digest *digest, puna_str bytes) {
    digest->ok = digest->ok && puna_hash_add(digest->hash, bytes);
}

/* Returns the length, or zero. */
static size_t end(puna_digest *digest, uint8_t *bytes) {
    return puna_hash_finish(digest->hash, bytes, digest->length) ? digest->length : 0;
}

void puna_digest_free(puna_digest *digest) {
    if (digest) puna_hash_free(digest->hash);
    puna_free(digest);
}
#else
#include <openssl/evp.h>

/* Loaded on demand, as libcurl is. */
#define CRYPTO_LIBRARY PUNA_LIBRARY_FILE("crypto", OPENSSL_MSTR(OPENSSL_SHLIB_VERSION))
#define CRYPTO_FUNCTIONS(X) \
    X(EVP_MD_CTX_new) \
    X(EVP_MD_CTX_free) X(EVP_sha1) X(EVP_sha256) X(EVP_DigestInit_ex) X(EVP_DigestUpdate) X(EVP_DigestFinal_ex)

struct puna_digest {
    struct {
        CRYPTO_FUNCTIONS(PUNA_FUNCTION_POINTER)
    } call;
    EVP_MD_CTX *context;
    bool ok;
};

puna_status puna_digest_create(puna_digest **out, puna_error *err) {
    static const char *const names[] = {CRYPTO_FUNCTIONS(PUNA_FUNCTION_NAME) NULL};
    puna_digest *digest = puna_calloc(1, sizeof *digest);
    puna_status status = digest ? puna_library_bind(CRYPTO_LIBRARY, names, &digest->call, err) : puna_fail_memory(err);
    if (status == PUNA_OK) digest->context = digest->call.EVP_MD_CTX_new();
    if (status == PUNA_OK && !digest->context) status = puna_fail_memory(err);
    if (status != PUNA_OK) puna_free(digest);
    *out = status == PUNA_OK ? digest : NULL;
    return status;
}

static bool begin(puna_digest *digest, bool is_sha1) {
    const EVP_MD *kind = is_sha1 ? digest->call.EVP_sha1() : digest->call.EVP_sha256();
    return digest->call.EVP_DigestInit_ex(digest->context, kind, NULL);
}

void puna_digest_add(puna_digest *digest, puna_str bytes) {
    digest->ok = digest->ok && digest->call.EVP_DigestUpdate(digest->context, bytes.data, bytes.length);
}

/* Returns the length, or zero. */
static size_t end(puna_digest *digest, uint8_t *bytes) {
    unsigned length = 0;
    return digest->call.EVP_DigestFinal_ex(digest->context, bytes, &length) ? length : 0;
}

void puna_digest_free(puna_digest *digest) {
    if (digest) digest->call.EVP_MD_CTX_free(digest->context);
    puna_free(digest);
}
#endif

void puna_digest_start(puna_digest *digest, size_t digits, uint64_t size) {
    const bool is_git = digits == PUNA_SHA1_DIGITS;
    digest->ok = begin(digest, is_git);
    char header[32]; /* Git hashes the NUL too */
    const int length = snprintf(header, sizeof header, "blob %" PRIu64, size);
    if (is_git) puna_digest_add(digest, (puna_str){header, (size_t)length + 1});
}

puna_hex puna_digest_finish(puna_digest *digest) {
    puna_hex hex = {{0}};
    uint8_t bytes[PUNA_SHA256_DIGITS / 2];
    const size_t length = digest->ok ? end(digest, bytes) : 0;
    for (size_t i = 0; i < length && i < sizeof bytes; i++) snprintf(hex.text + 2 * i, 3, "%02x", bytes[i]);
    return hex;
}

puna_status puna_digest_name(const char *text, puna_hex *out, puna_error *err) {
    puna_digest *digest;
    PUNA_TRY(puna_digest_create(&digest, err));
    puna_digest_start(digest, PUNA_SHA256_DIGITS, 0);
    puna_digest_add(digest, puna_str_of(text));
    *out = puna_digest_finish(digest);
    out->text[PUNA_SHA1_DIGITS] = '\0';
    puna_digest_free(digest);
    return out->text[0] ? PUNA_OK : puna_fail(err, PUNA_ERR_UNSUPPORTED, "cannot compute SHA-256");
}
