/* ./example IMAGE.ppm... prints the same CSV as `fewparts detect` or `fewparts classify`. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fewparts.h"

typedef struct {
    uint8_t *pixels;
    int width, height;
    size_t stride;
    fewparts_format format;
} Image;

static void exit_with_error(const char *path, const char *message) {
    fprintf(stderr, "%s: %s\n", path, message);
    exit(1);
}

static void *allocate_or_exit(const char *path, size_t size) {
    void *memory = malloc(size);
    if (!memory) exit_with_error(path, "out of memory; use a smaller image");
    return memory;
}

/* Read a number of a PPM header and the whitespace after it. Return 0 if there is none. */
static int read_header_number(FILE *file) {
    int c;
    while (isspace(c = getc(file)) || c == '#')
        if (c == '#')
            while ((c = getc(file)) != '\n' && c != '\r' && c != EOF) {}
    int number = 0;
    for (; isdigit(c) && number < 100000000; c = getc(file)) number = 10 * number + c - '0';
    return isspace(c) ? number : 0;
}

/* Read a binary PPM or PGM file. The caller frees the pixels. */
static Image read_image(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) exit_with_error(path, strerror(errno));
    int magic_digit = getc(file) == 'P' ? getc(file) : 0;
    Image image;
    image.width = read_header_number(file);
    image.height = read_header_number(file);
    int max_value = read_header_number(file);
    if ((magic_digit != '5' && magic_digit != '6') || max_value != 255)
        exit_with_error(path, "not an 8-bit binary PPM or PGM file; convert it to one");
    if (!*fewparts_instruction_set()) exit_with_error(path, fewparts_error(FEWPARTS_OLD_PROCESSOR));
    if (!fewparts_workspace_size(image.width, image.height))
        exit_with_error(path, fewparts_error(FEWPARTS_BAD_ARGUMENT));
    image.format = magic_digit == '6' ? FEWPARTS_RGB : FEWPARTS_GREY;
    image.stride = (size_t)image.width * (image.format == FEWPARTS_RGB ? 3 : 1);
    image.pixels = allocate_or_exit(path, image.stride * image.height);
    if (fread(image.pixels, image.stride, image.height, file) != (size_t)image.height)
        exit_with_error(path, "the file is truncated; save or copy it again");
    fclose(file);
    return image;
}

/* Print a CSV cell and a comma. An apostrophe stops spreadsheets from running it as a formula. */
static void print_text_cell(const char *text) {
    const char *quote = strpbrk(text, ",\"\r\n") ? "\"" : "";
    char first = text[strspn(text, " \t\r\n\v\f")];
    int is_formula = (first && strchr("=+-@", first)) || *text == '\t' || *text == '\r';
    printf("%s%s", quote, is_formula ? "'" : "");
    for (; *text; text++) printf("%s%c", *text == '"' ? "\"" : "", *text);
    printf("%s,", quote);
}

/* Print `value` rounded to `decimal_count` places, without trailing zeros after the first place. */
static void print_number_cell(double value, int decimal_count, char separator) {
    char text[32];
    int length = snprintf(text, sizeof text, "%.*f", decimal_count, value);
    while (text[length - 1] == '0' && text[length - 2] != '.') length--;
    printf("%.*s%c", length, text, separator);
}

static void print_box_row(const char *path, fewparts_box box) {
    print_text_cell(path);
    print_text_cell(fewparts_class_name(box.class_id));
    print_number_cell(box.confidence, 4, fewparts_detects() ? ',' : '\n');
    if (!fewparts_detects()) return;
    print_number_cell(box.x1, 2, ',');
    print_number_cell(box.y1, 2, ',');
    print_number_cell(box.x2, 2, ',');
    print_number_cell(box.y2, 2, '\n');
}

static void process_image(const char *path, int print_header) {
    Image image = read_image(path);

    /* A program that processes many frames should reuse one workspace for all of them. */
    size_t workspace_size = fewparts_workspace_size(image.width, image.height);
    void *workspace = NULL;
    const fewparts_box *boxes = NULL;
    int count;
    do {
        free(workspace);
        workspace = allocate_or_exit(path, workspace_size);
        count = fewparts_run(image.pixels, image.width, image.height, image.stride, image.format,
                             FEWPARTS_AUTO, fewparts_threshold(), workspace, workspace_size,
                             &boxes);
        workspace_size *= 2;
    } while (count == FEWPARTS_SMALL_WORKSPACE);
    if (count < 0) exit_with_error(path, fewparts_error(count));

    if (print_header)
        printf("image,class,confidence%s\n", fewparts_detects() ? ",xmin,ymin,xmax,ymax" : "");
    for (int i = 0; i < count; i++) print_box_row(path, boxes[i]);
    free(workspace);
    free(image.pixels);
}

int main(int argc, char **argv) {
    if (argc < 2) exit_with_error("example", "pass one or more binary PPM or PGM files");
    for (int i = 1; i < argc; i++) process_image(argv[i], i == 1);
    if (fflush(stdout) || ferror(stdout)) exit_with_error("standard output", strerror(errno));
    return 0;
}
