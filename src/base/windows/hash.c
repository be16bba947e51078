#include "base/windows/hash.h"

#include "base/windows/common.h"

#include <bcrypt.h>

void *puna_hash_create(bool is_sha1) {
    /* A provider must outlive its hashes, so each is opened once and kept. */
    static BCRYPT_ALG_HANDLE providers[2];
    BCRYPT_ALG_HANDLE opened;
    if (!providers[is_sha1]) {
        if (!BCRYPT_SUCCESS(BCryptOpenAlgorithmProvider(&opened, is_sha1 ? L"SHA1" : L"SHA256", NULL, 0))) return NULL;
        if (InterlockedCompareExchangePointer(&providers[is_sha1], opened, NULL))
            BCryptCloseAlgorithmProvider(opened, 0);
    }
    BCRYPT_HASH_HANDLE hash;
    return BCRYPT_SUCCESS(BCryptCreateHash(providers[is_sha1], &hash, NULL, 0, NULL, 0, 0)) ? hash : NULL;
}

bool puna_hash_add(void *hash, puna_str bytes) {
    for (size_t done = 0; done < bytes.length; done += puna_portion(bytes.length - done))
        if (!BCRYPT_SUCCESS(BCryptHashData(hash, (PUCHAR)bytes.data + done, puna_portion(bytes.length - done), 0)))
            return false;
    return true;
}

bool puna_hash_finish(void *hash, uint8_t *bytes, size_t length) {
    return BCRYPT_SUCCESS(BCryptFinishHash(hash, bytes, (ULONG)length, 0));
}

void puna_hash_free(void *hash) {
    if (hash) BCryptDestroyHash(hash);
}
