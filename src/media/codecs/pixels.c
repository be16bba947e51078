/* JPEG, PNG and WebP. Each makes its image, which checks the size, before it decodes anything. */
#include <setjmp.h>
#include <stdio.h> /* for jpeglib.h */

#include <jpeglib.h>

#include <jerror.h>
#include <spng.h>
#include <webp/demux.h>

#include "base/alloc.h"
#include "media/codecs.h"

/* ---- JPEG ---- */

/* A scan of a few bytes costs a pass over the image. Encoders write about ten. */
enum { MOST_SCANS = 100 };

typedef struct {
    struct jpeg_decompress_struct info; /* first, so that callbacks find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool ran_out;
    int orientation;
} jpeg_reader;

static void escape(j_common_ptr common) { longjmp(((jpeg_reader *)common)->escape, 1); }

/* libjpeg only warns of missing data, and paints it grey. */
static void hear_warning(j_common_ptr common, int level) {
    if (level >= 0) return;
    ((jpeg_reader *)common)->ran_out |= common->err->msg_code == JWRN_JPEG_EOF;
    if (common->err->msg_code == JWRN_HIT_MARKER) escape(common);
}

static void count_scans(j_common_ptr common) {
    if (((j_decompress_ptr)common)->input_scan_number > MOST_SCANS) escape(common);
}

/* In place of libjpeg's list of saved markers, whose time before version 3.0.4 is quadratic in their number. The source
 * has the whole file in its buffer. */
static boolean read_exif(j_decompress_ptr info) {
    jpeg_reader *r = (jpeg_reader *)info;
    const JOCTET *marker = info->src->next_input_byte;
    const size_t left = info->src->bytes_in_buffer;
    const size_t length = left < 2 ? 2 : PUNA_MAX((size_t)marker[0] << 8 | marker[1], 2); /* counts its own bytes */
    if ((r->ran_out |= length > left)) escape((j_common_ptr)info);
    if (!r->orientation) r->orientation = puna_exif_orientation((puna_str){(const char *)marker + 2, length - 2});
    info->src->skip_input_data(info, (long)length);
    return TRUE;
}

/* As Photoshop writes it, and everyone after: 255 is no ink. */
static void inks_to_rgb(const uint8_t *cmyk, size_t count, uint8_t *rgb) {
    for (; count > 0; count--, cmyk += 4)
        for (int c = 0; c < 3; c++) *rgb++ = (uint8_t)((cmyk[c] * cmyk[3] + 127) / 255);
}

static puna_status read_jpeg(jpeg_reader *r, puna_str bytes, puna_image *out, int *orientation, puna_error *err) {
    struct jpeg_decompress_struct *info = &r->info;
    jpeg_create_decompress(info);
    info->progress = &r->progress;
    jpeg_mem_src(info, (const unsigned char *)bytes.data, (unsigned long)bytes.length);
    jpeg_set_marker_processor(info, JPEG_APP0 + 1, read_exif);
    jpeg_read_header(info, TRUE);
    *orientation = r->orientation;
    PUNA_TRY(puna_image_create(info->image_width, info->image_height, out, err));

    /* A single Huffman scan warns if it lacks data, so there the end marker alone may be missing. */
    const bool needs_end = jpeg_has_multiple_scans(info) || info->arith_code, has_inks = info->num_components == 4;
    info->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(info);
    JSAMPARRAY inks = info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE, info->output_width * 4, 1);
    for (size_t y = 0; y < info->output_height; y++) {
        JSAMPROW row = out->rgb + y * info->output_width * 3;
        jpeg_read_scanlines(info, has_inks ? inks : &row, 1);
        if (has_inks) inks_to_rgb(inks[0], info->output_width, row);
    }
    return needs_end && r->ran_out ? puna_fail_truncated(err, PUNA_FILE_JPEG) : PUNA_OK;
}

static puna_status explain_jpeg(jpeg_reader *r, puna_error *err) {
    const int code = r->errors.msg_code;
    if (code == JERR_OUT_OF_MEMORY) return puna_fail_memory(err);
    if (r->ran_out) return puna_fail_truncated(err, PUNA_FILE_JPEG);
    if (r->info.input_scan_number > MOST_SCANS)
        return puna_fail(err, PUNA_ERR_LIMIT, "the JPEG file has more than %d scans", MOST_SCANS);
    char detail[JMSG_LENGTH_MAX];
    r->errors.format_message((j_common_ptr)&r->info, detail);
    if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED)
        return puna_fail(err, PUNA_ERR_UNSUPPORTED, "this kind of JPEG file is not supported: %s", detail);
    return puna_fail_damaged(err, PUNA_FILE_JPEG, detail);
}

/* The reader lies outside this function, since longjmp may lose changes to its locals. */
static puna_status guard_jpeg(jpeg_reader *r, puna_str bytes, puna_image *out, int *orientation, puna_error *err) {
    if (setjmp(r->escape)) return explain_jpeg(r, err);
    return read_jpeg(r, bytes, out, orientation, err);
}

static puna_status decode_jpeg(puna_str bytes, puna_image *out, int *orientation, puna_error *err) {
    jpeg_reader r = {.progress.progress_monitor = count_scans};
    r.info.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = escape;
    r.errors.emit_message = hear_warning;
    const puna_status status = guard_jpeg(&r, bytes, out, orientation, err);
    jpeg_destroy_decompress(&r.info);
    return status;
}

/* ---- PNG ---- */

static puna_status check_png(int code, puna_error *err) {
    if (code == SPNG_OK) return PUNA_OK;
    if (code == SPNG_EMEM) return puna_fail_memory(err);
    if (code == SPNG_IO_EOF) return puna_fail_truncated(err, PUNA_FILE_PNG);
    return puna_fail_damaged(err, PUNA_FILE_PNG, spng_strerror(code));
}

/* Gives libspng's code. */
static int read_png_pixels(spng_ctx *context, const struct spng_ihdr *header, puna_image *out) {
    enum { HAS_ALPHA = 4 };
    const size_t pixels = (size_t)header->width * header->height;
    int code = header->color_type & HAS_ALPHA ? SPNG_OK : spng_get_trns(context, &(struct spng_trns){0});
    if (code == SPNG_ECHUNKAVAIL) return spng_decode_image(context, out->rgb, pixels * 3, SPNG_FMT_RGB8, 0);
    if (code != SPNG_OK) return code;
    uint8_t *rgba = puna_malloc(pixels, 4);
    code = rgba ? spng_decode_image(context, rgba, pixels * 4, SPNG_FMT_RGBA8, SPNG_DECODE_TRNS) : SPNG_EMEM;
    if (code == SPNG_OK) puna_image_fill_over_white(out, rgba);
    puna_free(rgba);
    return code;
}

static puna_status read_png(spng_ctx *context, puna_str bytes, puna_image *out, int *orientation, puna_error *err) {
    enum { MOST_METADATA = 64 << 20 }; /* once inflated */
    struct spng_ihdr header;
    PUNA_TRY(check_png(spng_set_chunk_limits(context, MOST_METADATA, MOST_METADATA), err));
    PUNA_TRY(check_png(spng_set_png_buffer(context, bytes.data, bytes.length), err));
    PUNA_TRY(check_png(spng_get_ihdr(context, &header), err));
    PUNA_TRY(puna_image_create(header.width, header.height, out, err));
    const int code = read_png_pixels(context, &header, out);
    struct spng_exif exif;
    if (code == SPNG_OK && spng_get_exif(context, &exif) == SPNG_OK)
        *orientation = puna_exif_orientation((puna_str){exif.data, exif.length});
    return check_png(code, err);
}

static puna_status decode_png(puna_str bytes, puna_image *out, int *orientation, puna_error *err) {
    spng_ctx *context = spng_ctx_new(0);
    const puna_status status = context ? read_png(context, bytes, out, orientation, err) : puna_fail_memory(err);
    spng_ctx_free(context);
    return status;
}

/* ---- WebP ---- */

/* The decoder for animations takes still images too, and gives the first frame. */
static puna_status decode_webp(puna_str bytes, puna_image *out, int *orientation, puna_error *err) {
    const WebPData data = {(const uint8_t *)bytes.data, bytes.length};
    if (puna_little_endian32(bytes.data + 4) > bytes.length - 8) return puna_fail_truncated(err, PUNA_FILE_WEBP);
    int width, height, time;
    if (!WebPGetInfo(data.bytes, data.size, &width, &height)) return puna_fail_damaged(err, PUNA_FILE_WEBP, NULL);
    PUNA_TRY(puna_image_create(width, height, out, err));
    WebPAnimDecoder *decoder = WebPAnimDecoderNew(&data, NULL);
    WebPAnimInfo info;
    uint8_t *rgba;
    const bool decoded = decoder && WebPAnimDecoderGetInfo(decoder, &info) && info.canvas_width == (uint32_t)width &&
                         info.canvas_height == (uint32_t)height && WebPAnimDecoderGetNext(decoder, &rgba, &time);
    if (decoded) puna_image_fill_over_white(out, rgba);
    WebPChunkIterator exif;
    if (decoded && WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif)) {
        *orientation = puna_exif_orientation((puna_str){(const char *)exif.chunk.bytes, exif.chunk.size});
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPAnimDecoderDelete(decoder);
    return decoded ? PUNA_OK : puna_fail_damaged(err, PUNA_FILE_WEBP, NULL);
}

puna_status puna_decode_pixels(puna_file_kind kind, puna_str bytes, puna_image *out, int *orientation,
                               puna_error *err) {
    if (kind == PUNA_FILE_JPEG) return decode_jpeg(bytes, out, orientation, err);
    return kind == PUNA_FILE_PNG ? decode_png(bytes, out, orientation, err) : decode_webp(bytes, out, orientation, err);
}
