/* Call the library with invalid and edge-case arguments. It prints nothing unless a check fails. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fewparts.h"

/* The RGB test image. */
static uint8_t *rgb;
static int image_width, image_height;

static void read_ppm(const char *path) {
    FILE *file = fopen(path, "rb");
    assert(fscanf(file, "P6 %d %d 255%*c", &image_width, &image_height) == 2);
    rgb = malloc(3 * image_width * image_height);
    assert(fread(rgb, 3 * image_width, image_height, file) == (size_t)image_height);
    fclose(file);
}

/* Run the model on the top left corner of the test image, with a misaligned workspace. Each buffer
 * has exactly the required size, so that Valgrind reports any access outside it. */
static int run_on_crop(int width, int height, int row_padding, fewparts_format format,
                       size_t workspace_size, fewparts_box *first_box) {
    int channel_count = format == FEWPARTS_GREY ? 1 : 3;
    size_t stride = (size_t)width * channel_count + row_padding;
    uint8_t *pixels = calloc(stride * height - row_padding, 1);
    uint8_t *workspace = malloc(workspace_size + 1);
    for (int y = 0; y < height; y++)
        for (int x = 0; x < width; x++)
            for (int c = 0; c < channel_count; c++)
                pixels[y * stride + x * channel_count + c] =
                    rgb[3 * (y * image_width + x) + (format == FEWPARTS_BGR ? 2 - c : c)];
    const fewparts_box *boxes;
    int count = fewparts_run(pixels, width, height, stride, format, FEWPARTS_AUTO, 0.1,
                             workspace + 1, workspace_size, &boxes);
    if (count > 0) *first_box = boxes[0];
    free(pixels);
    free(workspace);
    return count;
}

static void test_padded_bgr_matches_rgb(void) {
    size_t size = fewparts_workspace_size(image_width, image_height);
    fewparts_box rgb_box, bgr_box;
    int count = run_on_crop(image_width, image_height, 0, FEWPARTS_RGB, size, &rgb_box);
    assert(count > 0);
    assert(run_on_crop(image_width, image_height, 13, FEWPARTS_BGR, size, &bgr_box) == count);
    assert(!memcmp(&rgb_box, &bgr_box, sizeof rgb_box));
}

static void test_small_workspace_is_reported(void) {
    fewparts_box box;
    for (size_t size = 0; size < 400000; size = 3 * size + 50)
        assert(run_on_crop(image_width, image_height, 0, FEWPARTS_RGB, size, &box) ==
               FEWPARTS_SMALL_WORKSPACE);
}

static void test_tiny_images_succeed(void) {
    int sizes[][2] = {{1, 1}, {image_width, 1}, {1, image_height}, {33, 7}};
    fewparts_box box;
    for (int i = 0; i < 4; i++) {
        int width = sizes[i][0];
        int height = sizes[i][1];
        size_t workspace_size = fewparts_workspace_size(width, height);
        assert(run_on_crop(width, height, i, i % 3, workspace_size, &box) >= 0);
    }
}

#define ASSERT_REJECTED(...) assert(fewparts_run(__VA_ARGS__) == FEWPARTS_BAD_ARGUMENT)

static void test_invalid_arguments_are_rejected(void) {
    int width = image_width;
    int height = image_height;
    int stride = 3 * width;
    uint8_t *workspace = malloc(1024);
    const fewparts_box *boxes;
    ASSERT_REJECTED(NULL, width, height, stride, 1, 0, 0.5, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, 0, height, stride, 1, 0, 0.5, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, width, -1, stride, 1, 0, 0.5, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, 20000, 20000, 60000, 1, 0, 0.5, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, width, height, stride - 1, 1, 0, 0.5, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, width, height, -stride, 1, 0, 0.5, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, width, height, stride, 3, 0, 0.5, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, width, height, stride, 1, 3, 0.5, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, width, height, stride, 1, 0, NAN, workspace, 1024, &boxes);
    ASSERT_REJECTED(rgb, width, height, stride, 1, 0, 0.5, NULL, 1024, &boxes);
    ASSERT_REJECTED(rgb, width, height, stride, 1, 0, 0.5, workspace, 1024, NULL);
    assert(fewparts_workspace_size(0, 5) == 0);
    assert(!*fewparts_class_name(fewparts_class_count()));
    free(workspace);
}

int main(int argc, char **argv) {
    read_ppm(argv[argc - 1]);
    test_padded_bgr_matches_rgb();
    test_small_workspace_is_reported();
    test_tiny_images_succeed();
    test_invalid_arguments_are_rejected();
    free(rgb);
}
