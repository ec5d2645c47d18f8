-- A mix of what Lua programs do: parse and print text, call methods and closures,
-- sort, match patterns, compile code and make garbage.
-- Usage: lua workload.lua ROUNDS SEED. Prints a checksum.
local rounds, state = tonumber(arg[1]), tonumber(arg[2])

local function random(limit)
  state = (state * 1103515245 + 12345) % 2147483648
  return (state >> 8) % limit + 1
end

local function word()
  local letters = {}
  for i = 1, 2 + random(6) do letters[i] = string.char(96 + random(12)) end
  return table.concat(letters)
end

local function document(depth)
  if depth == 0 then return random(3) == 1 and word() or random(100000) end
  local list = {}
  for i = 1, 1 + random(4) do list[i] = document(depth - 1) end
  return list
end

local function encode(value, out)
  if type(value) == "table" then
    out[#out + 1] = "("
    for _, item in ipairs(value) do encode(item, out) end
    out[#out + 1] = ")"
  else
    out[#out + 1] = type(value) == "string" and string.format("%q", value) or tostring(value)
  end
  return out
end

local function decode(text, at)
  local first = text:sub(at, at)
  if first == '"' then return text:match('^"(%a*)" ()', at) end
  if first ~= "(" then
    local digits, after = text:match("^(%d+) ()", at)
    return tonumber(digits), after
  end
  local list = {}
  at = at + 2
  while text:byte(at) ~= 41 do list[#list + 1], at = decode(text, at) end
  return list, at + 2
end

local function serialize()
  local text = table.concat(encode(document(5), {}), " ")
  return #encode(decode(text, 1), {})
end

local function concordance()
  local words, counts, ranked = {}, {}, {}
  for i = 1, 500 do words[i] = word() end
  for found in table.concat(words, ", "):gsub("a+", string.upper):gmatch("%a%a%a") do
    counts[found] = (counts[found] or 0) + 1
  end
  for found in pairs(counts) do ranked[#ranked + 1] = found end
  table.sort(ranked, function(a, b)
    if counts[a] ~= counts[b] then return counts[a] > counts[b] end
    return a < b
  end)
  return #ranked + ranked[1]:byte()
end

local Vector = {}
Vector.__index = Vector
local function vector(x, y) return setmetatable({ x = x, y = y }, Vector) end
function Vector.__add(a, b) return vector(a.x + b.x, a.y + b.y) end
function Vector:scaled(by) return vector(self.x * by, self.y * by) end
function Vector:length() return math.sqrt(self.x * self.x + self.y * self.y) end

local function orbit()
  local place, speed = vector(1 + random(9) / 10, 0.0), vector(0.0, 0.8)
  for _ = 1, 500 do
    local distance = place:length()
    speed = speed + place:scaled(-0.01 / (distance * distance * distance))
    place = place + speed:scaled(0.01)
  end
  return math.floor(place:length() * 100)
end

local function insert(node, key)
  if not node then return { key = key } end
  if key < node.key then node.left = insert(node.left, key) else node.right = insert(node.right, key) end
  return node
end

local function height(node)
  return node and 1 + math.max(height(node.left), height(node.right)) or 0
end

local function tree()
  local root
  for _ = 1, 600 do root = insert(root, random(100000)) end
  return height(root)
end

local function sieve()
  local composite, primes = {}, 0
  for n = 1, 4000 do composite[n] = false end
  for n = 2, #composite do
    if not composite[n] then
      primes = primes + 1
      for multiple = n * n, #composite, n do composite[multiple] = true end
    end
  end
  return primes
end

local function compile()
  local lines = { "local x, t = ..., {}" }
  for i = 2, 80 do
    lines[i] = ("if x %% %d == 0 then t.%s_ = x + %d else x = (x * 3 + #t) %% 1000 end"):format(random(9), word(), i)
  end
  return load(table.concat(lines, "\n") .. " return x")(random(100))
end

local checksum = 0
for _ = 1, rounds do
  for _, job in ipairs({ serialize, concordance, orbit, tree, sieve, compile }) do
    checksum = (checksum * 31 + job()) % 1000000007
  end
end
print(checksum)
