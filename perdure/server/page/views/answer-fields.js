// Fields for a question whose answer is a flat JSON object. The schema is a tool's: any JSON.
import { h } from "../dom.js";
import { parseJson } from "../json.js";

const MOST_FIELDS = 50;
const FORMATS = new Map([
  ["email", "email"],
  ["uri", "url"],
  ["date", "date"],
]);

const isObject = (value) => value instanceof Object && !Array.isArray(value);
const words = (value) => (typeof value === "string" ? value : JSON.stringify(value));
const plain = (bounds) =>
  Object.fromEntries(Object.entries(bounds).filter(([, bound]) => typeof bound === "number"));

/** `{elements, read()}`, or null unless every property is simple. */
export function answerFields(schema) {
  const properties = Object.entries(isObject(schema?.properties) ? schema.properties : {});
  if (!properties.length || properties.length > MOST_FIELDS) return null;
  const needed = Array.isArray(schema.required) ? schema.required : [];
  const fields = properties.map(([key, property], at) =>
    // Numbered, because a control's name would hide the form's own property of that name.
    fieldOf(key, unwrapped(property), { name: `field${at}`, required: needed.includes(key) }),
  );
  if (fields.includes(null)) return null;
  return {
    elements: fields.map((field) => field.element),
    read: () => Object.fromEntries(fields.map(({ key, read }) => [key, read()])),
  };
}

/** Pydantic writes an optional value as a choice between it and null. */
function unwrapped(property) {
  if (!isObject(property)) return {};
  const { anyOf } = property;
  const nullable = anyOf?.length === 2 && anyOf[1]?.type === "null";
  return nullable ? { ...property, ...anyOf[0] } : property;
}

function fieldOf(key, property, attributes) {
  const options = optionsOf(property);
  const build = options ? choice : CONTROLS.get(property.type);
  if (!build) return null;
  const [control, read] = build(property, attributes, options);
  const title = words(property.title ?? key);
  const about = property.description && h("small", {}, words(property.description));
  if (control.type === "checkbox") {
    return { key, read, element: h("label.check", {}, control, h("span", {}, title), about) };
  }
  const optional = !attributes.required && h("span", { phrase: "optional" });
  const element = h("label.field", {}, h("span", {}, title, optional), control, about);
  return { key, read, element };
}

function optionsOf({ enum: values, enumNames: names, oneOf }) {
  if (Array.isArray(values)) return values.map((value, at) => [value, names?.[at] ?? value]);
  if (!Array.isArray(oneOf) || !oneOf.every((each) => each?.const !== undefined)) return null;
  return oneOf.map((each) => [each.const, each.title ?? each.const]);
}

// Each gives a control, and a function that reads it. Undefined leaves the property out.

function choice(property, attributes, options) {
  const rows = options.map(([value, title], at) =>
    h("option", { value: at, selected: value === property.default }, words(title)),
  );
  const select = h("select", attributes, h("option", { value: "" }), ...rows);
  return [select, () => options[select.value]?.[0]];
}

function text({ format, minLength, maxLength, default: value }, attributes) {
  const type = FORMATS.get(format) ?? "text";
  const bounds = { minlength: minLength, maxlength: maxLength };
  const input = h("input", { ...attributes, ...plain(bounds), type, autocomplete: "off" });
  if (typeof value === "string") input.value = value;
  return [input, () => input.value || undefined];
}

function number({ type, minimum: min, maximum: max, default: value }, attributes) {
  const step = type === "integer" ? 1 : "any";
  const input = h("input", { ...attributes, ...plain({ min, max }), type: "number", step });
  if (typeof value === "number") input.value = value;
  // Through `parseJson`, so that a long account number keeps its digits.
  const read = () =>
    /^-?[1-9]\d*$/.test(input.value) ? parseJson(input.value) : input.valueAsNumber;
  return [input, () => (input.value ? read() : undefined)];
}

function flag({ default: value }, { name }) {
  const input = h("input", { name, type: "checkbox", checked: value === true });
  return [input, () => input.checked];
}

const CONTROLS = new Map(Object.entries({ string: text, number, integer: number, boolean: flag }));
