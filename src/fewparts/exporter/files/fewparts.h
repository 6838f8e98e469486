/* An exported fewparts model. The library allocates no memory. Any number of threads may call it
 * concurrently, each with its own workspace. */
#ifndef FEWPARTS_H
#define FEWPARTS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The channels of a pixel, with 8 bits per channel. */
typedef enum { FEWPARTS_GREY, FEWPARTS_RGB, FEWPARTS_BGR } fewparts_format;

/* How to handle an image whose size differs from that of the training images: FIT resizes it to
 * that size, NATIVE leaves it unchanged, and AUTO tries both and keeps the more confident. */
typedef enum { FEWPARTS_AUTO, FEWPARTS_FIT, FEWPARTS_NATIVE } fewparts_scale;

enum {
    FEWPARTS_BAD_ARGUMENT = -1,
    FEWPARTS_SMALL_WORKSPACE = -2,
    FEWPARTS_OLD_PROCESSOR = -3,
    FEWPARTS_NEEDS_SINGLE_CHANNEL = -4
};

typedef struct {
    float x1, y1, x2, y2; /* In pixels of the input image. */
    float confidence;
    int32_t class_id;
} fewparts_box;

/* Run the model on an image, and return the number of boxes or one of the error codes above.
 *
 * On success, `*boxes` points to the boxes in order of descending confidence. They are stored in
 * the workspace, and are valid until it is used again. A classifier returns one box that covers the
 * image. Its class_id is -1 if the image resembles no class or is below `min_confidence`.
 *
 * `stride` is the number of bytes from the start of one row to the next. An image can have at most
 * 150 million pixels, and 1 million along one side. */
int fewparts_run(const uint8_t *pixels, int width, int height, size_t stride,
                 fewparts_format format, fewparts_scale scale, double min_confidence,
                 void *workspace, size_t workspace_size, const fewparts_box **boxes);

/* Return the workspace size in bytes for an image, or 0 if its size or this processor is not
 * supported. The workspace needs no alignment or initialization. For an image with very many
 * objects, fewparts_run can still return FEWPARTS_SMALL_WORKSPACE; retry with twice the size. */
size_t fewparts_workspace_size(int width, int height);

/* Return 1 if the model was trained on one channel of its images. Pass that channel as
 * FEWPARTS_GREY; any other format gives FEWPARTS_NEEDS_SINGLE_CHANNEL. */
int fewparts_needs_single_channel(void);

int fewparts_detects(void);      /* 1 for a detector, 0 for a classifier. */
double fewparts_threshold(void); /* The model's default `min_confidence`. */
int fewparts_class_count(void);
const char *fewparts_class_name(int class_id); /* UTF-8, or "" for an unknown class_id. */
const char *fewparts_error(int code);          /* A one-line message for an error code. */
const char *fewparts_instruction_set(void);    /* The one selected for this processor. */

#ifdef __cplusplus
}
#endif
#endif
