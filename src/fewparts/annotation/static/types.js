/**
 * The types of the HTTP API. They mirror `api_schemas.py` and `schemas.py`.
 *
 * @typedef {number[]} Point [x, y], in image pixels unless stated otherwise.
 * @typedef {number[]} Size [width, height].
 * @typedef {number[]} BoxXYXY [x1, y1, x2, y2], in image pixels unless stated otherwise.
 * @typedef {"drawn" | "accepted" | "corrected" | "clicked" | "imported"} BoxOrigin
 * @typedef {{xyxy: BoxXYXY, class_id: number, confidence: number}} Suggestion
 * @typedef {{xyxy: BoxXYXY, class_id: number}} PredictedBox
 * @typedef {{id: number, name: string}} ClassSummary
 * @typedef {"line" | "zone" | "ground"} ShapeType
 * @typedef {"finish" | "count"} TaskType
 */

/**
 * @typedef {object} BoxAnnotation
 * @property {BoxXYXY} xyxy
 * @property {number} class_id
 * @property {BoxOrigin} origin
 * @property {number} [ignored_class_id] The only class to which an ignore region applies.
 */

/**
 * @typedef {object} ImageAnnotations
 * @property {Size} size
 * @property {BoxAnnotation[]} boxes Objects and ignore regions.
 * @property {BoxXYXY[]} rejected_boxes Suggestions that the user deleted.
 * @property {boolean} is_finished
 * @property {string} revision
 */

/**
 * The keys are those of the project file.
 * @typedef {object} SceneShape
 * @property {ShapeType} kind
 * @property {string} name
 * @property {Point[]} points
 * @property {(number | null)[]} metres A ground point's [east, north] position.
 */

/**
 * @typedef {object} SceneDraft
 * @property {SceneShape[]} shapes
 * @property {string} anchor "auto", "centre" or "feet".
 * @property {Size | null} size The image size to which the shapes' points refer, if it is known.
 * @property {string} revision
 */

/**
 * @typedef {object} ImageSummary
 * @property {string} key
 * @property {string} name
 * @property {"new" | "started" | "finished"} status
 * @property {"train" | "valid" | "test" | null} split
 * @property {number} object_count
 * @property {string} revision
 */

/**
 * @typedef {object} ReviewItem
 * @property {string} key
 * @property {string} file_name
 * @property {"missing_label" | "wrong_class" | "not_detected"} issue_type
 * @property {BoxXYXY} xyxy
 * @property {number | null} labeled_class_id
 * @property {number | null} predicted_class_id
 * @property {number | null} confidence
 * @property {Size} image_size
 */

/**
 * @typedef {object} Review
 * @property {ReviewItem[]} items The likeliest errors, of `total_count`.
 * @property {number} total_count
 * @property {number} reviewed_image_count
 * @property {number} finished_image_count
 * @property {number} model_version
 */

/** @typedef {{edit_count: number, object_count: number}} EditCounts */

/**
 * @typedef {object} StoppingStatus
 * @property {string} message
 * @property {boolean} can_stop
 * @property {EditCounts & {image_count: number}} recent
 * @property {EditCounts[]} history One entry per recently finished image, oldest first.
 * @property {Record<number, number>} box_counts Objects in finished images, by class ID.
 */

/**
 * @typedef {object} ModelSummary
 * @property {string} path
 * @property {number} image_count
 * @property {number} validation_image_count
 * @property {Record<string, string>} score_ranges By class name.
 * @property {string[]} omissions Sentences about the images that training left out.
 * @property {string[]} warnings
 */

/**
 * @typedef {object} CountTotals
 * @property {Record<string, Record<string, Record<string, number>>>} lines Crossings by line,
 *   direction and class.
 * @property {Record<string, Record<string, {entered: number}>>} visits By zone and class.
 * @property {Record<string, number>} objects By class.
 */

/**
 * @typedef {object} CountSummary
 * @property {CountTotals} totals
 * @property {string} report_path
 * @property {string} command
 * @property {string[]} warnings Skipped or damaged videos, and outages.
 */

/**
 * @typedef {object} ServerState
 * @property {unknown} cursor The value to send with the next poll.
 * @property {ImageSummary[]} changed_images Those added or edited since the previous poll.
 * @property {ClassSummary[]} classes
 * @property {StoppingStatus} stopping_status
 * @property {string} label_path
 * @property {number} video_count
 * @property {string[]} warnings
 * @property {string} scene_revision
 * @property {string} scene_error Why the scene cannot be used for counting yet, or "".
 * @property {number} model_version The number of suggestion models that have been trained.
 * @property {boolean} is_model_stale Whether the suggestion model lacks the latest labels.
 * @property {boolean} is_saved_model_stale Whether the labels have changed since Finish.
 * @property {boolean} is_count_stale Whether a new count could differ from `results.count`.
 * @property {{task_type: TaskType, message: string} | null} task_error
 * @property {{job: string, stage: string, fraction: number} | null} progress
 * @property {TaskType | null} requested_task
 * @property {{model: ModelSummary | null, count: CountSummary | null}} results
 * @property {string} error_message Why the last background job failed, or "".
 */

/** The class ID of an ignore region. */
export const IGNORE_CLASS_ID = 0;
